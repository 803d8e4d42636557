"""A corrected compiler, and a purge, reach every cache."""

import pytest

from kfuse import Client
from tests.clients.cli.programs import Cli
from tests.clients.client.replicas import GRAPH, SOFTMAX, Code
from tests.fleet.graphs import chain, plan_of, with_weights
from tests.fleet.processes import TOKENS, Caller, free_port, frozen, refusal


@pytest.fixture(scope="module")
def earlier_patch(fleet_tools):
    """NVRTC 13.0.48."""
    return next(fleet_tools.rglob("libnvrtc.so.13"))


def summary_for(address, **options):
    return Client(address, **options).compile(GRAPH, "sm_90").summary()


def test_patch_releases_of_nvrtc_have_keys_of_their_own(start_replica, earlier_patch, nvrtc_13):
    old, new = (
        start_replica("--nvrtc", nvrtc).caller.compile(chain(0))
        for nvrtc in (earlier_patch, nvrtc_13)
    )
    assert old.key != new.key
    assert "V13.0.48" in plan_of(old).kernels[0].ptx
    assert "V13.0.48" not in plan_of(new).kernels[0].ptx


@pytest.mark.usefixtures("local_cache")
@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_client_drops_the_plans_of_an_older_nvrtc(start_server, earlier_patch, is_pinned):
    address = f"127.0.0.1:{free_port()}"
    server = start_server("--listen", address, "--nvrtc", earlier_patch)
    pin = {"compiler_hash": server.caller.capabilities().compiler_hash} if is_pinned else {}
    old = summary_for(address, **pin)
    server.kill()
    assert summary_for(address, **pin)["key"] == old["key"]

    server = start_server("--listen", address)
    new = summary_for(address, **pin)
    assert (new["cache"], new["nvrtc_compiles"]) == ("miss", 1)
    server.kill()
    assert summary_for(address, **pin)["key"] == new["key"] != old["key"]


@pytest.mark.usefixtures("local_cache")
def test_a_warm_client_asks_once(start_server):
    server = start_server()
    for _ in range(2):
        client = Client(server.address)
        for arch in ("sm_80", "sm_86", "sm_90"):
            client.compile(GRAPH, arch)
    assert [server.metric("calls_total", method=m) for m in ("compile", "capabilities")] == [3, 1]


@pytest.mark.usefixtures("local_cache")
def test_a_warm_client_does_not_wait_for_a_server_that_hangs(start_server):
    server = start_server()
    key = summary_for(server.address)["key"]
    with frozen(server.process.pid):
        assert summary_for(server.address)["key"] == key


def test_a_purge_reaches_every_replica_and_no_other_namespace(start_replica, redis, tokens_file):
    replicas = [start_replica("--tokens-file", tokens_file) for _ in range(3)]
    request = with_weights(10_000)
    weights = request.graph.constants[0].data[:64]

    def red(replica):
        return Caller(replica.address, TOKENS["red"])

    def holds_weights(replica):
        return any(weights in file.read_bytes() for file in replica.cache.iterdir())

    (key,) = {red(replica).compile(request).key for replica in replicas}
    other = red(replicas[0]).compile(chain(0))
    blue = Caller(replicas[0].address, TOKENS["blue"])
    blue.compile(request)
    assert not blue.purge(other.key)
    assert all(map(holds_weights, replicas))

    replicas[2].kill()
    cli = Cli(KFUSE_SERVER=replicas[0].address, KFUSE_TOKEN=TOKENS["red too"])
    assert cli.text("cache", "purge", key) == f"purged {key}\n"
    replicas[2].start()
    assert not any(map(holds_weights, replicas[1:]))
    assert len(redis.entries("*/red")) == 2
    for replica in replicas:
        refusal(Code.NOT_FOUND, red(replica).fetch, key)
        assert red(replica).fetch(other.key) == other.plan
    assert blue.compile(request).cache_hit
    assert red(replicas[1]).compile(request).nvrtc_compiles == 1


@pytest.mark.usefixtures("local_cache")
def test_a_purge_empties_the_callers_own_cache(start_server):
    cli = start_server().cli
    key = cli.json("compile", SOFTMAX)["key"]
    cli.text("cache", "purge", key.upper())
    assert "did not have it" in cli.text("cache", "purge", key)
    assert cli.json("compile", SOFTMAX)["nvrtc_compiles"] == 1
    assert "64 hexadecimal digits" in cli.error("cache", "purge", "../*")


def test_a_purge_that_cannot_reach_the_fleet_says_so(start_replica, redis):
    replica = start_replica()
    key = replica.caller.compile(chain(0)).key
    redis.kill()
    assert "the plan may be left: Redis is down" in replica.cli.error("cache", "purge", key)
    redis.start()
    replica.await_metric("redis_up", 1)
    assert replica.caller.purge(key)
