import functools
import itertools
import secrets
import subprocess
from importlib import metadata
from pathlib import Path

import pytest

from tests.clients.client.replicas import ROOT
from tests.fleet.certificates import Authority
from tests.fleet.processes import TOKENS, Redis, WatchedServer


@pytest.fixture
def start_server(tmp_path, request):
    """Starts a server with a folder of its own. It is killed with the test."""
    numbers = itertools.count()

    def start(*flags, **options):
        server = WatchedServer(tmp_path / f"server{next(numbers)}", *flags, **options).start()
        request.addfinalizer(server.kill)
        return server

    return start


@pytest.fixture
def start_redis(tmp_path, request):
    def start(*flags, **options):
        redis = Redis(tmp_path, *flags, **options).start()
        request.addfinalizer(redis.kill)
        return redis

    return start


@pytest.fixture
def redis(start_redis):
    return start_redis()


@pytest.fixture
def fleet_key(tmp_path):
    (tmp_path / "fleet.key").write_text(secrets.token_hex(32) + "\n")
    return tmp_path / "fleet.key"


@pytest.fixture
def start_replica(start_server, redis, fleet_key):
    """Starts a server on the test's Redis, which a busy machine must not make it give up."""
    settings = {"KFUSE_FLEET_KEY_FILE": str(fleet_key), "KFUSE_REDIS_TIMEOUT": "60"}
    return functools.partial(start_server, "--redis", redis.url, **settings)


@pytest.fixture(scope="session")
def right_plan(tmp_path_factory):
    """The plan for a request, from a server to which nothing has happened."""
    with WatchedServer(tmp_path_factory.mktemp("reference")) as server:
        yield lambda request: server.caller.compile(request).plan


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture(scope="session")
def fleet_tools():
    """The virtual environment that has requirements/fleet.txt."""
    command = ["bash", "-c", "source scripts/common.sh && python_env fleet"]
    return Path(subprocess.check_output(command, cwd=ROOT, text=True).strip())


@pytest.fixture(scope="session")
def nvrtc_13():
    """The tests' usual NVRTC."""
    files = metadata.files("nvidia-cuda-nvrtc")
    return next(file.locate() for file in files if file.name == "libnvrtc.so.13")


@pytest.fixture
def tokens_file(tmp_path):
    """As an editor on Windows saves it."""
    lines = ["# Teams", "", *(f"{name.split()[0]}\t{token} " for name, token in TOKENS.items())]
    (tmp_path / "tokens").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    return tmp_path / "tokens"


@pytest.fixture
def local_cache(tmp_path, monkeypatch):
    """Turns the clients' local cache on, and gives its folder."""
    monkeypatch.delenv("KFUSE_LOCAL_CACHE")
    monkeypatch.setenv("KFUSE_CACHE_DIR", str(tmp_path / "local"))
    return tmp_path / "local"
