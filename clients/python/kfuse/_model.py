"""Models that frameworks have saved, run on NumPy's arrays."""

from __future__ import annotations

import functools
import os
from ctypes import c_void_p
from typing import TYPE_CHECKING, Any

from kfuse import _native
from kfuse._client import Client
from kfuse._graph import Graph
from kfuse._native import library
from kfuse._plan import Plan, arch_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class Model:
    """A file that `kfuse run` takes: a Paddle program, an ONNX model or a native graph.

    It is compiled, and its weights are copied to the device, when it first runs. `device` is "sim",
    "cuda" or "cuda:N"; by default $KFUSE_DEVICE, else "cuda". `numerics` and `places` are as in
    Client.compile. Failures are raised as kfuse.Error.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str | None = None,
        *,
        client: Client | None = None,
        numerics: str = "default",
        places: str = "",
    ) -> None:
        self._handle = _native.call_for_handle(library().kfuse_model_open, os.fsencode(path))
        _native.destroy_with(self, library().kfuse_model_destroy, self._handle)
        self._device = device or os.environ.get("KFUSE_DEVICE") or "cuda"
        self._client = client
        self._options = (numerics, places)

        message = _native.call_for_json(
            library().kfuse_model_graph, self._handle, _native.FORMAT_JSON
        )
        self.graph = Graph(message)
        # The names of what `run` takes and gives, in order.
        self.inputs = _names(message, "inputs")[: library().kfuse_model_input_count(self._handle)]
        self.outputs = _names(message, "outputs")

    @functools.cached_property
    def plan(self) -> Plan:
        """The graph, compiled for the device."""
        return (self._client or Client()).compile(self.graph, arch_of(self._device), *self._options)

    def run(self, /, *arrays: ArrayLike, **named: ArrayLike) -> list[NDArray[Any]]:
        """The outputs for these inputs, which are given by position or by name."""
        from kfuse import _arrays  # Only running needs NumPy.

        given = dict(zip(self.inputs, arrays, strict=False)) | named
        if len(arrays) + len(named) != len(self.inputs) or given.keys() != set(self.inputs):
            raise TypeError(
                f"the model takes the inputs {list(self.inputs)}, and was given {len(arrays)} by"
                f" position and {list(named)} by name"
            )
        inputs = [_arrays.row_major(name, given[name]) for name in self.inputs]
        tensors = (_native.Tensor * len(inputs))(*map(_arrays.tensor_of, inputs))
        results = _native.call_for_handle(
            library().kfuse_session_run, self._session, tensors, len(tensors)
        )
        try:
            outputs = library().kfuse_results_tensors(results)
            return [_arrays.array_of(outputs[k]) for k in range(len(self.outputs))]
        finally:
            library().kfuse_results_destroy(results)

    @functools.cached_property
    def _session(self) -> c_void_p:
        handle = _native.call_for_handle(
            library().kfuse_session_create, self._handle, self.plan._handle, self._device.encode()
        )
        _native.destroy_with(self, library().kfuse_session_destroy, handle)
        return handle


def _names(message: dict[str, Any], field: str) -> tuple[str, ...]:
    return tuple(item.get("name", "") for item in message.get(field, ()))
