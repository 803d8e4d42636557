"""One tenant, or one graph, does not stop the others."""

import re

import pytest

from tests.clients.client.replicas import Code, message_types
from tests.fleet.graphs import add_node, chain, plan_of
from tests.fleet.processes import TOKENS, Caller, frozen, is_worth_retrying, refusal


@pytest.fixture
def start_shared(start_server, tokens_file):
    """Gives a server with one worker, and a caller for each of its tenants."""

    def start(*flags):
        server = start_server("--tokens-file", tokens_file, *flags)
        return server, *(Caller(server.address, TOKENS[name]) for name in ("red", "blue"))

    return start


def test_namespaces_take_turns_and_the_oldest_request_goes_first(start_shared):
    server, red, blue = start_shared()
    calls = []
    with frozen(*server.workers()):
        for k in range(16):
            calls.append(red.begin(chain(*range(4 * k, 4 * k + 4))))
            server.await_metric("queue_depth", k + 1, namespace="red")
        small = blue.begin(chain(0))
        server.await_metric("jobs_waiting", 1, namespace="blue")
    keys = [call.result().key for call in calls]
    answered = re.findall(r"compile key=(\w+)", server.log.read_text())
    assert answered.index(small.result().key) <= 2
    answered.remove(small.result().key)
    assert answered == keys

    assert server.metric("plans_total", namespace="red") == 16
    assert server.metric("calls_total", namespace="blue") == 1
    assert server.metric("worker_seconds_total", namespace="blue") > 0


def test_a_namespace_has_a_share_of_the_queue(start_shared):
    server, red, blue = start_shared("--max-queue", 8)
    with frozen(*server.workers()):
        calls = [red.begin(chain(k)) for k in range(4)]
        server.await_metric("queue_depth", 4)
        error = refusal(Code.RESOURCE_EXHAUSTED, red.compile, chain(4))
        assert "the namespace has its share" in error.details()
        assert is_worth_retrying(error)
        calls.append(blue.begin(chain(0)))
        server.await_metric("queue_depth", 1, namespace="blue")
    assert all(call.result().plan for call in calls)


def shuffles(repeats):
    """Repeats of x.permute(2, 0, 1).reshape(6, 10, 14)."""
    request = message_types()["CompileRequest"](arch="sm_90")
    graph, value = request.graph, "x"
    graph.inputs.add(name=value, type={"dtype": "F32", "shape": ["6", "10", "14"]})
    graph.constants.add(name="shape", dtype="I64", shape=[3], integers=[6, 10, 14])
    order = {"perm": {"list": {"items": [{"integer": axis} for axis in (2, 0, 1)]}}}
    for _ in range(repeats):
        value = add_node(graph, "onnx.Transpose", value, attributes=order)
        value = add_node(graph, "onnx.Reshape", value, "shape")
    graph.outputs.add(name=value)
    return request


def test_indices_do_not_grow_with_repeated_shuffles(start_server):
    caller = start_server().caller
    plans = [plan_of(caller.compile(shuffles(repeats))) for repeats in (10, 40)]
    few, many = (max(len(kernel.source) for kernel in plan.kernels) for plan in plans)
    assert many < 2 * few


def test_a_failure_is_remembered_across_restarts_and_replicas(start_replica, right_plan):
    server = start_replica("--compile-timeout", 3)
    with frozen(*server.workers()):
        first = refusal(Code.RESOURCE_EXHAUSTED, server.caller.compile, chain(0)).details()
    for replica in (server.restart(), start_replica("--compile-timeout", 3)):
        message = refusal(Code.RESOURCE_EXHAUSTED, replica.caller.compile, chain(0)).details()
        assert message.startswith(first)
        assert replica.metric("worker_seconds_total") == 0

    server.cli.text(*re.search(r"`kfuse (.*)`", message)[1].split())
    assert server.caller.compile(chain(0)).plan == right_plan(chain(0))


def test_a_higher_limit_forgets_a_failure(start_server):
    server = start_server(KFUSE_COMPILE_TIMEOUT="0.05")
    with frozen(*server.workers()):
        refusal(Code.RESOURCE_EXHAUSTED, server.caller.compile, chain(0))
    del server.variables["KFUSE_COMPILE_TIMEOUT"]
    assert server.restart().caller.compile(chain(0)).nvrtc_compiles == 1
