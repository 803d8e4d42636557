"""Equal work is done once, in a server and across a fleet."""

import asyncio
import os
import resource
import signal
import time

import grpc
import pytest

from tests.clients.client.replicas import Code, eventually
from tests.fleet.graphs import chain, plan_of
from tests.fleet.processes import Caller, frozen, is_worth_retrying, refusal


def test_a_thousand_cold_clients_compile_each_kernel_once(start_replica, right_plan):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    replicas = [start_replica("--workers", 2) for _ in range(2)]
    requests = [chain(k, k + 1, k + 2, k + 3) for k in range(5)]

    def waiting(replica):
        return replica.metric("queue_depth"), replica.metric("merged_calls")

    async def call_at_once():
        callers = [Caller(replicas[k % 2].address, library=grpc.aio) for k in range(1000)]
        with frozen(*replicas[0].workers(), *replicas[1].workers()):
            calls = [caller.compile(requests[k % 5]) for k, caller in enumerate(callers)]
            await asyncio.to_thread(eventually, lambda: set(map(waiting, replicas)) == {(5, 495)})
        return [await call for call in calls]

    responses = asyncio.run(call_at_once())
    for k, request in enumerate(requests):
        assert {response.plan for response in responses[k::5]} == {right_plan(request)}
    sources = {kernel.source for response in responses[:5] for kernel in plan_of(response).kernels}
    assert len(sources) == 8
    assert sum(replica.metric("nvrtc_compiles_total") for replica in replicas) == 8
    assert sum(response.nvrtc_compiles for response in responses) == 8
    assert [replica.metric("stage_seconds_count", stage="hash") for replica in replicas] == [5, 5]


def test_requests_that_differ_only_in_names_share_a_compile(start_server):
    server = start_server("--max-queue", 1)
    requests = [chain(0), chain(0), chain(0)]
    for request in requests[1:]:
        request.graph.nodes[0].name = "renamed"
    with frozen(*server.workers()):
        calls = []
        for k, request in enumerate(requests):
            calls.append(server.caller.begin(request))
            server.await_metric("queue_depth", 1)
            server.await_metric("merged_calls", k)
        for call in calls[:2]:
            call.cancel()
        time.sleep(0.5)  # For the server to hear of it.
    assert calls[2].result().key == plan_of(calls[2].result()).key
    assert server.metric("nvrtc_compiles_total") == 1


@pytest.mark.parametrize("leaver", ["first", "second"])
def test_a_call_that_is_cancelled_cancels_no_other(start_server, right_plan, leaver):
    server = start_server("--max-queue", 1)
    with frozen(*server.workers()):
        calls = {"first": server.caller.begin(chain(0))}
        server.await_metric("queue_depth", 1)
        calls |= {name: server.caller.begin(chain(0)) for name in ("second", "third")}
        server.await_metric("merged_calls", 2)
        calls.pop(leaver).cancel()
        time.sleep(0.5)  # For the server to hear of it.
    assert [call.result().plan for call in calls.values()] == [right_plan(chain(0))] * 2
    assert server.metric("nvrtc_compiles_total") == 1


def test_sizes_that_only_change_the_grid_share_a_kernel(start_server):
    server = start_server()
    compiles = []
    for size in (1024, 4096, 4100):
        request = chain(0)
        for tensor in (request.graph.inputs[0].type, request.graph.nodes[-1].result_types[0]):
            tensor.shape[0] = str(size)
        compiles.append(server.caller.compile(request).nvrtc_compiles)
    assert compiles == [1, 0, 1]


def test_work_that_nobody_waits_for_stops(start_server):
    server = start_server()
    request = chain(*range(100))
    calls = [server.caller.begin(request) for _ in range(2)]
    eventually(lambda: server.metric("nvrtc_compiles_total") > 0)
    [worker] = server.workers()
    with frozen(worker):
        for call in calls:
            call.cancel()
        eventually(lambda: worker not in server.workers())
    for gauge in ("queue_depth", "merged_calls", "jobs_waiting", "workers_busy"):
        server.await_metric(gauge, 0)
    left = 100 - server.metric("nvrtc_compiles_total")
    assert left > 0
    assert server.caller.compile(request).nvrtc_compiles == left, "what was finished is kept"


def test_hits_pass_a_full_queue(start_server):
    server = start_server("--max-queue", 2)
    warm = server.caller.compile(chain(0))
    with frozen(*server.workers()):
        calls = [server.caller.begin(chain(k)) for k in (1, 2)]
        server.await_metric("queue_depth", 2)
        error = refusal(Code.RESOURCE_EXHAUSTED, server.caller.compile, chain(3))
        assert "limit on queue depth (--max-queue), 2" in error.details()
        assert is_worth_retrying(error)
        assert server.caller.compile(chain(0)).cache_hit
        assert server.caller.fetch(warm.key) == warm.plan
    assert [call.result().nvrtc_compiles for call in calls] == [1, 1]
    assert server.caller.compile(chain(3)).nvrtc_compiles == 1


def test_a_replica_has_what_another_compiled(start_replica, redis):
    first, second = start_replica(), start_replica()
    made = first.caller.compile(chain(0, 1))
    assert second.caller.fetch(made.key) == made.plan
    assert second.caller.compile(chain(0, 1)).cache_hit
    assert second.caller.compile(chain(1, 2)).nvrtc_compiles == 1
    assert second.metric("cache_hits_total", tier="redis") == 2
    assert all(int(redis.run("TTL", entry)[0]) > 0 for entry in redis.entries("*"))
    eventually(lambda: not redis.run("KEYS", "kfuse:lease:*"))


def test_a_redis_that_refuses_leases_is_reported(start_replica, redis, right_plan):
    redis.run("ACL", "SETUSER", "default", "-@scripting")
    replica = start_replica()
    assert replica.caller.compile(chain(0)).plan == right_plan(chain(0))
    assert replica.metric("cache_failures_total", tier="redis") > 0
    assert "cannot take a lease" in replica.log.read_text()


@pytest.mark.parametrize("fate", ["dies", "hangs"])
def test_a_replica_takes_over_from_one_that_holds_a_lease(start_replica, redis, right_plan, fate):
    holder, other = start_replica(), start_replica()
    request = chain(*range(6))
    call = holder.caller.begin(request)

    def stop_with_lease():
        os.kill(holder.process.pid, signal.SIGSTOP)
        leases = redis.run("KEYS", "kfuse:lease:*")
        if not leases:
            os.kill(holder.process.pid, signal.SIGCONT)
        return leases

    eventually(stop_with_lease)
    if fate == "dies":
        holder.kill()
    response = other.caller.compile(request)
    assert response.plan == right_plan(request)
    if fate == "hangs":
        os.kill(holder.process.pid, signal.SIGCONT)
        assert call.result().plan == response.plan


def test_a_slow_compile_keeps_its_lease(start_replica, redis):
    holder = start_replica()
    [worker] = holder.workers()
    call = holder.caller.begin(chain(*range(12)))
    eventually(lambda: holder.metric("nvrtc_compiles_total") > 0)
    with frozen(worker):
        time.sleep(0.2)  # For an answer that was on its way.
        [lease] = eventually(lambda: redis.run("KEYS", "kfuse:lease:*"))
        expiry = redis.run("PEXPIRETIME", lease)
        eventually(lambda: int(redis.run("PEXPIRETIME", lease)[0]) > int(expiry[0]))
    assert call.result().nvrtc_compiles == 12
