"""The client of a kfuse server."""

import ctypes
import os
from typing import Any

from kfuse import _native
from kfuse._graph import Graph
from kfuse._native import Error, library
from kfuse._plan import Plan, await_plan
from kfuse._programs import nvrtc_path, server_path

# In the order of kfuse.v1.Numerics.
NUMERICS = ("default", "strict", "fast")

_Path = str | os.PathLike[str]


class Client:
    """Calls the server at `address`, a gRPC target such as "HOST:PORT" or "unix:PATH".

    With no address it calls $KFUSE_SERVER, or else a private server, which it starts when it first
    needs one. A keyword that is left out is read from the environment: `token` from $KFUSE_TOKEN,
    and so on. `timeout` is in seconds. Threads may share a client. Failures are raised as
    kfuse.Error.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        token_file: _Path | None = None,
        tls_ca: _Path | None = None,
        tls_client_cert: _Path | None = None,
        tls_client_key: _Path | None = None,
        compiler_hash: str | None = None,
        timeout: float | None = None,
    ) -> None:
        if timeout == 0:  # To the C API that means none was given.
            raise Error("timeout is a number of seconds above 0, not 0", _native.INVALID_ARGUMENT)
        texts = {
            "address": address,
            "server_path": server_path(),
            "nvrtc_path": nvrtc_path(),
            "token": token,
            "token_file": token_file,
            "tls_ca": tls_ca,
            "tls_client_cert": tls_client_cert,
            "tls_client_key": tls_client_key,
            "compiler_hash": compiler_hash,
        }
        options = _native.ClientOptions(
            ctypes.sizeof(_native.ClientOptions),
            timeout=timeout or 0,
            **{name: os.fsencode(text or "") for name, text in texts.items()},
        )
        self._handle = _native.call_for_handle(library().kfuse_client_create, options)
        _native.destroy_with(self, library().kfuse_client_destroy, self._handle)

    def compile(
        self,
        graph: Graph,
        arch: str,
        numerics: str = "default",
        places: str = "",
        *,
        cuda_version: str = "",
    ) -> Plan:
        """The plan for a GPU such as "sm_90". `numerics` is "default", "strict" or "fast".

        `places` says where ops may run, such as "gpu/f16,cpu". `cuda_version` is the newest CUDA
        that the GPU's driver supports, such as "12.4".
        """
        if not isinstance(graph, Graph):
            raise TypeError(f"graph is a kfuse.Graph, not a {type(graph).__name__}")
        options = compile_options(numerics, places, arch=arch, cuda_version=cuda_version)
        return self._compile(graph, options)

    def fetch(self, key: str) -> Plan:
        """A plan from the server's cache, by the key in its summary."""
        return await_plan(self, library().kfuse_client_fetch, self._handle, key.encode())

    def capabilities(self) -> dict[str, Any]:
        """The server's version, and the architectures and ops that it compiles."""
        return _native.call_for_json(library().kfuse_client_capabilities, self._handle)

    def _compile(self, graph: Graph, options: _native.CompileOptions, tunes: bool = False) -> Plan:
        function = library().kfuse_torch_tune if tunes else library().kfuse_client_compile
        return await_plan(self, function, self._handle, graph._json, len(graph._json), options)


def compile_options(numerics: str, places: str, **target: str) -> _native.CompileOptions:
    """`target` is a `device`, or else an `arch` and a `cuda_version`."""
    if numerics not in NUMERICS:
        raise ValueError(f"numerics is one of {NUMERICS}, not {numerics!r}")
    return _native.CompileOptions(
        ctypes.sizeof(_native.CompileOptions),
        format=_native.FORMAT_JSON,
        numerics=NUMERICS.index(numerics),
        places=places.encode(),
        **{name: text.encode() for name, text in target.items()},
    )
