"""A server that is short of descriptors, threads, memory or a log's reader goes on serving."""

import contextlib
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

from google.protobuf import json_format

from kfuse import Client, Graph
from tests.clients.cli.programs import program
from tests.clients.client.replicas import Code, eventually, message_types
from tests.fleet.graphs import chain, with_weights
from tests.fleet.network import port_of, slow_link
from tests.fleet.processes import Caller, frozen, is_worth_retrying

MIB = 1 << 20


def graph_of(request):
    return Graph(json_format.MessageToDict(request.graph))


@contextlib.contextmanager
def idle_sockets(port, count):
    with contextlib.ExitStack() as opened:
        address = ("127.0.0.1", port)
        yield [opened.enter_context(socket.create_connection(address)) for _ in range(count)]


def test_it_accepts_again_after_the_limit_on_descriptors(start_server, right_plan):
    server = start_server(wrapper=["prlimit", "--nofile=128"])
    server.caller.capabilities()
    with idle_sockets(port_of(server), 160):
        eventually(lambda: server.http("/healthz") == (503, "at the limit on open files\n"))
        assert server.caller.compile(chain(0)).plan == right_plan(chain(0))
    assert Caller(server.address).compile(chain(1)).plan == right_plan(chain(1))
    eventually(lambda: server.http("/healthz")[0] == 200)


def test_a_reader_of_the_log_that_stalls_stops_nothing(tmp_path):
    command = [program("kfuse-server"), "--listen", "127.0.0.1:0", "--cache-dir", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            caller = Caller(re.search(r"listening on (\S+)", process.stderr.readline())[1])
            # Their lines fill a pipe several times.
            assert len({caller.compile(chain(0)).key for _ in range(2000)}) == 1
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_idle_sockets_do_not_delay_the_health_check(start_server):
    server = start_server()
    with idle_sockets(server.metrics_port, 64) as idle:
        assert server.http("/healthz")[0] == 200
        idle[0].sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert b" 200 " in idle[0].recv(100), "the check did not wait for this one to time out"


def test_a_large_request_fits_the_budget_and_leaves_no_log(start_server):
    server = start_server()
    assert len(server.caller.compile(with_weights(400 * MIB)).plan) > 400 * MIB
    assert server.peak_megabytes() < 1200
    assert (server.cache / "cache.sqlite3-wal").stat().st_size < 8 * MIB
    eventually(lambda: server.metric("memory_bytes") < 200 * MIB)


def test_slow_clients_share_one_copy_of_a_plan(start_server):
    server = start_server()
    made = server.caller.compile(with_weights(16 * MIB))
    server.restart()
    fetch = message_types()["FetchRequest"](key=made.key).SerializeToString()
    with slow_link(port_of(server), down=20_000) as port:
        callers = [Caller(f"127.0.0.1:{port}") for _ in range(144)]
        calls = [caller.method("Fetch").future(fetch) for caller in callers]
        server.await_log("fetch key=", 144)
        assert server.caller.fetch(made.key) == made.plan
        assert server.peak_megabytes() < 300
        assert all(call.cancel() for call in calls)


def test_large_requests_wait_for_room(start_server):
    server = start_server("--max-request-size", "64MiB")

    def plan_for(seed):
        graph = graph_of(with_weights(30 * MIB, seed))
        return Client(server.address).compile(graph, "sm_90").summary()["key"]

    with ThreadPoolExecutor(12) as pool:
        assert len(set(pool.map(plan_for, range(12)))) == 12
    assert server.peak_megabytes() < 500


def test_large_requests_that_state_no_size_are_bounded_too(start_server):
    server = start_server("--max-request-size", "64MiB")
    with frozen(*server.workers()):
        calls = [Caller(server.address).begin(with_weights(30 * MIB, k)) for k in range(24)]
        eventually(lambda: sum(call.done() for call in calls) + server.metric("queue_depth") == 24)
    assert {call.code() for call in calls} <= {Code.OK, Code.RESOURCE_EXHAUSTED}
    assert server.peak_megabytes() < 600
    assert server.caller.compile(with_weights(30 * MIB)).plan


def test_under_a_limit_on_tasks_a_call_is_served_or_told_to_retry(start_server, right_plan):
    # In a user namespace, the user's other tasks do not count.
    server = start_server(wrapper=["unshare", "--map-root-user", "prlimit", "--nproc=100"])
    warm = server.caller.compile(chain(1))
    with frozen(*server.workers()):
        calls = [server.caller.begin(chain(0)) for _ in range(200)]
        eventually(lambda: sum(c.done() for c in calls) + server.metric("merged_calls") == 199)
        assert server.status("Threads") + len(server.workers()) <= 100
        assert server.caller.fetch(warm.key) == warm.plan
    served = [call.result().plan for call in calls if not is_worth_retrying(call)]
    assert set(served) == {right_plan(chain(0))}

    client, graph = Client(server.address), graph_of(chain(2))
    with ThreadPoolExecutor(200) as pool:
        plans = pool.map(lambda _: client.compile(graph, "sm_90"), range(200))
        assert len({plan.summary()["key"] for plan in plans}) == 1
