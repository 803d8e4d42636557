"""Servers made with grpcio that misbehave to order, and what their tests share."""

import contextlib
import functools
import hashlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import descriptor_pb2, message_factory

from kfuse import Error, Graph

ROOT = Path(__file__).parents[3]
SOFTMAX = ROOT / "examples" / "softmax.json"
GRAPH = Graph(json.loads(SOFTMAX.read_text()))
Code = grpc.StatusCode


@functools.cache
def message_types():
    with tempfile.NamedTemporaryFile() as file:
        flags = [
            f"-I{ROOT}/proto",
            f"-o{file.name}",
            *map(str, ROOT.glob("proto/kfuse/v1/*.proto")),
        ]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(file.read())
    types = message_factory.GetMessages(files.file)
    return {name.removeprefix("kfuse.v1."): found for name, found in types.items()}


class Replica:
    """Records each call, and gives it to the next action of its script.

    An action takes the call. If it returns None, or the script has run out, the real server at
    `upstream` answers. With an `identity` it speaks TLS, and with `client_ca` mutual TLS.
    """

    def __init__(self, upstream, *script, identity=None, client_ca=None, listen="127.0.0.1:0"):
        self.script = list(script)
        self.calls = []
        self._types = message_types()
        direct = [("grpc.enable_http_proxy", 0)]
        self._upstream = grpc.insecure_channel(upstream, direct)
        self._server = grpc.server(ThreadPoolExecutor(8), options=[("grpc.so_reuseport", 0)])
        handlers = {
            method: grpc.unary_unary_rpc_method_handler(functools.partial(self._serve, method))
            for method in ("Compile", "Fetch", "Capabilities")
        }
        service = grpc.method_handlers_generic_handler("kfuse.v1.Compiler", handlers)
        self._server.add_generic_rpc_handlers([service])
        if identity is None:
            self.port = self._server.add_insecure_port(listen)
        else:
            pair = (identity.key.read_bytes(), identity.certificate.read_bytes())
            roots = client_ca and client_ca.read_bytes()
            credentials = grpc.ssl_server_credentials([pair], roots, bool(roots))
            self.port = self._server.add_secure_port(listen, credentials)
        self.address = listen if listen.startswith("unix:") else f"127.0.0.1:{self.port}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._upstream.close()

    def stop(self):
        self._server.stop(None).wait()

    def _serve(self, method, request, context):
        def forward():
            try:
                reply = self._upstream.unary_unary(f"/kfuse.v1.Compiler/{method}")(request)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())
            return self._types[f"{method}Response"].FromString(reply)

        call = SimpleNamespace(
            method=method,
            request=self._types[f"{method}Request"].FromString(request),
            authorization=dict(context.invocation_metadata()).get("authorization"),
            context=context,
            forward=forward,
            response=None,
        )
        self.calls.append(call)
        response = self.script.pop(0)(call) if self.script else None
        call.response = forward() if response is None else response
        return call.response.SerializeToString()


def fail(code, pushback=None):
    def action(call):
        if pushback is not None:
            call.context.set_trailing_metadata([("grpc-retry-pushback-ms", str(pushback))])
        call.context.abort(code, "as scripted")

    return action


def hold(release):
    """Answers once the event is set, unless the caller has left."""

    def action(call):
        while not release.wait(0.01):
            if not call.context.is_active():
                call.context.abort(Code.CANCELLED, "the caller left")

    return action


def alter_plan(edit):
    """Edits the real answer's plan, and makes its checksum right again."""

    def action(call):
        response = call.forward()
        plan = message_types()["Plan"].FromString(response.plan)
        plan.ClearField("checksum")
        edit(plan)
        plan.checksum = hashlib.sha256(plan.SerializeToString()).digest()
        response.plan = plan.SerializeToString()
        return response

    return action


@contextlib.contextmanager
def hanging_up():
    """The address of a port that closes each connection, as a proxy with no backend does."""

    def serve():
        with contextlib.suppress(OSError):
            while True:
                listener.accept()[0].close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def error_of(code, function, *arguments, **keywords):
    """The message of the kfuse.Error that the call must raise."""
    with pytest.raises(Error) as raised:
        function(*arguments, **keywords)
    assert raised.value.code == code.value[0], raised.value
    return str(raised.value)


def eventually(condition):
    """Waits for a true value, far longer than it should take, and returns it."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def python_output(program, **variables):
    """What a program prints. It must end by itself, and well."""
    command = [sys.executable, "-c", textwrap.dedent(program)]
    environment = os.environ | variables
    return subprocess.check_output(command, env=environment, cwd=ROOT, text=True, timeout=200)
