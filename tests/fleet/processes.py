"""The real processes of a fleet: kfuse-server, called with grpcio, and redis-server."""

import contextlib
import os
import re
import secrets
import signal
import socket
import subprocess
from pathlib import Path

import grpc
import pytest

from tests.clients.cli.programs import Server, program
from tests.clients.client.replicas import eventually, message_types

IS_WHOLE = os.environ.get("KFUSE_WHOLE_SUITES") == "1"
TOKENS = {name: secrets.token_hex(16) for name in ("red", "red too", "blue")}


class Caller:
    """A connection of its own to one server, with no retries. `library` may be grpc.aio."""

    def __init__(self, address, token=None, credentials=None, library=grpc):
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            ("grpc.max_receive_message_length", -1),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        self.channel = (
            library.secure_channel(address, credentials, options)
            if credentials
            else library.insecure_channel(address, options)
        )
        self.metadata = [("authorization", f"Bearer {token}")] if token else []

    def method(self, name):
        parse = message_types()[f"{name}Response"].FromString
        return self.channel.unary_unary(f"/kfuse.v1.Compiler/{name}", None, parse)

    def call(self, name, request):
        return self.method(name)(request.SerializeToString(), timeout=120, metadata=self.metadata)

    def begin(self, request):
        """The future of a compile."""
        return self.method("Compile").future(request.SerializeToString(), 120, self.metadata)

    def compile(self, request):
        return self.call("Compile", request)

    def fetch(self, key):
        return self.call("Fetch", message_types()["FetchRequest"](key=key)).plan

    def purge(self, key):
        return self.call("Purge", message_types()["PurgeRequest"](key=key)).was_cached

    def capabilities(self):
        return self.call("Capabilities", message_types()["CapabilitiesRequest"]())


def refusal(code, function, *arguments):
    """The error, of this code, that a call must end in."""
    with pytest.raises(grpc.RpcError) as raised:
        function(*arguments)
    assert raised.value.code() == code, raised.value
    return raised.value


def is_worth_retrying(call):
    return "grpc-retry-pushback-ms" in dict(call.trailing_metadata())


def refusal_to_start(*flags):
    """What a server says that must not start."""
    command = [program("kfuse-server"), *map(str, flags)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode > 0
    return result.stderr


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


@contextlib.contextmanager
def frozen(*processes):
    """Holds these process ids still."""
    for process in processes:
        os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGCONT)


class WatchedServer(Server):
    """A server with its metrics on, and a `caller`. It can be started again after a kill."""

    def start(self):
        self.variables["KFUSE_METRICS_LISTEN"] = "127.0.0.1:0"
        super().start()
        self.metrics_port = int(re.search(r"metrics on [\d.]+:(\d+)", self.log.read_text())[1])
        self.caller = Caller(self.address)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.caller.channel.close()

    def restart(self):
        self.kill()
        return self.start()

    def started_workers(self):
        """The ids of the worker processes that are past their exec."""

        # To freeze one before its exec would freeze the thread that spawns it too.
        def has_started(process):
            return Path(f"/proc/{process}/comm").read_text() == "kfuse-worker\n"

        found = []
        for children in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                found += filter(has_started, map(int, children.read_text().split()))
        return found

    def workers(self):
        """The same, once all have started."""
        count = self.metric("workers")
        return eventually(lambda: len(found := self.started_workers()) == count and found)

    def status(self, field):
        """A number of the kernel's about the process."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", text)[1])

    def peak_megabytes(self):
        return self.status("VmHWM") / 1e3

    def await_log(self, text, count=1):
        eventually(lambda: self.log.read_text().count(text) >= count)

    def http(self, path):
        """The status and the body."""
        with socket.create_connection(("127.0.0.1", self.metrics_port)) as connection:
            connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            head, _, body = connection.makefile("rb").read().decode().partition("\r\n\r\n")
        return int(head.split()[1]), body

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        samples = re.findall(rf"^kfuse_{name}(\{{.*\}})? (\S+)$", self.http("/metrics")[1], re.M)
        assert samples, name
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for has, value in samples if all(w in has for w in wanted))

    def await_metric(self, name, value, **labels):
        eventually(lambda: self.metric(name, **labels) == value)


class Redis:
    """A redis-server that saves nothing. The test reaches it through a Unix socket."""

    def __init__(self, folder, *flags, port_flag="--port"):
        self.port = free_port()
        self.folder = folder
        self.flags = ["--port", 0, port_flag, self.port, *flags]
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--save", "", "--unixsocket", "redis"]
        command += map(str, self.flags)
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        eventually((self.folder / "redis").exists)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        (self.folder / "redis").unlink(missing_ok=True)

    def run(self, *command):
        """The words of the reply."""
        arguments = ["redis-cli", "-e", "-s", "redis", *map(str, command)]
        return subprocess.check_output(arguments, cwd=self.folder, text=True).split()

    def entries(self, kind):
        return sorted(self.run("KEYS", f"kfuse:1:{kind}/*"))
