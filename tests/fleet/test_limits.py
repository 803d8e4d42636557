"""A request that passes a limit is refused with the limit's name, and harms no other."""

import grpc
import pytest
from google.protobuf.wrappers_pb2 import BytesValue

from tests.clients.client.replicas import Code
from tests.fleet.graphs import add_node, chain
from tests.fleet.processes import WatchedServer, frozen, is_worth_retrying, refusal


def with_shape(*sizes):
    request = chain(0)
    request.graph.inputs[1].type.shape[:] = map(str, sizes)
    return request


def with_nodes(count):
    request = chain()
    value = "x"
    for _ in range(count):
        value = add_node(request.graph, "onnx.Neg", value)
    request.graph.outputs[0].name = value
    return request


def with_bytes(count):
    request = chain(0)
    request.graph.constants.add(name="c", dtype="U8", shape=[count], data=bytes(count))
    return request


def with_folded_constants(count):
    """Each sum is a new table of 32 KiB."""
    request = chain()
    request.graph.constants.add(name="c", dtype="I64", shape=[4096], integers=range(4096))
    value = "c"
    for _ in range(count):
        value = add_node(request.graph, "onnx.Add", value, "c")
    request.graph.outputs[0].name = value
    return request


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with WatchedServer(tmp_path_factory.mktemp("limits"), "--max-request-size", "40MB") as started:
        yield started


@pytest.mark.parametrize(
    ("make", "within", "beyond", "name"),
    [
        (with_bytes, [39_000_000], [40_000_000], "a request's size (--max-request-size)"),
        (with_nodes, [250_000], [250_001], "nodes, 250000"),
        (with_shape, [1] * 16, [1] * 17, "rank, 16"),
        (with_shape, [2**24, 2**24], [2**40, 2**40], "elements, 2^48"),
        (with_folded_constants, [8], [2049], "folded constants, 64 MiB"),
    ],
    ids=["bytes", "nodes", "rank", "overflow", "folded"],
)
def test_a_limit_on_the_request(server, make, within, beyond, name):
    error = refusal(Code.RESOURCE_EXHAUSTED, server.caller.compile, make(*beyond))
    assert f"the limit on {name}" in error.details()
    assert not is_worth_retrying(error)
    assert server.caller.compile(make(*within)).plan


@pytest.mark.parametrize(
    ("field", "name"), [("nodes", "nodes, 250000"), ("constants", "its parsed size, 512 MiB")]
)
def test_small_fields_cannot_fill_the_memory(start_server, field, name):
    graph = type(chain().graph)(**{field: [{}]})
    # The graph is field 1 of a request, as the value is of this message.
    request = BytesValue(value=graph.SerializeToString() * 2**23).SerializeToString()
    server = start_server()
    error = refusal(Code.RESOURCE_EXHAUSTED, server.caller.method("Compile"), request)
    assert f"the limit on {name}" in error.details()
    assert server.peak_megabytes() < 200


def test_large_requests_are_read_in_turn(start_server):
    request = with_nodes(100_000)
    request.graph.outputs.add(name="missing")
    server = start_server()
    refusal(Code.INVALID_ARGUMENT, server.caller.compile, request)
    alone = server.peak_megabytes()
    calls = []
    for k in range(16):
        request.graph.nodes[0].name = str(k)
        calls.append(request.SerializeToString())
    calls = [server.caller.method("Compile").future(call) for call in calls]
    assert {call.code() for call in calls} == {Code.INVALID_ARGUMENT}
    assert server.peak_megabytes() < 5 * alone


def test_a_compressed_request_is_refused(server):
    with pytest.raises(grpc.RpcError, match="gzip"):
        server.caller.method("Compile")(
            with_bytes(10**6).SerializeToString(), compression=grpc.Compression.Gzip
        )


def test_a_compile_that_passes_its_deadline(start_server):
    server = start_server("--compile-timeout", 0.05)
    [worker] = server.workers()
    with frozen(worker):
        error = refusal(Code.RESOURCE_EXHAUSTED, server.caller.compile, chain(0))
    assert "the limit on time (--compile-timeout), 50ms" in error.details()
    assert server.metric("workers_lost_total") == 1
    assert worker not in server.workers()


def test_a_compile_that_passes_its_memory(start_server, right_plan):
    server = start_server("--worker-memory", "100MiB")
    error = refusal(Code.RESOURCE_EXHAUSTED, server.caller.compile, with_nodes(250_000))
    assert "the limit on memory (--worker-memory)" in error.details()
    assert server.caller.compile(chain(0)).plan == right_plan(chain(0))
    assert server.metric("workers_lost_total") == 1
