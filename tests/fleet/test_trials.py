"""A trial runs on any data, and each candidate gives the graph's values."""

import numpy as np
import pytest

from tests.clients.cli.programs import Cli, Server
from tests.clients.client.replicas import message_types
from tests.fleet.contests import contests_of, in_favour, saved, tune
from tests.fleet.processes import Caller
from tests.virtual_gpu import clock


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield Caller(server.address)


def request_for(nodes, symbols=(), **inputs):
    """For a GPU so small that a kernel which the simulator runs quickly is costly."""
    graph = {
        "dialect_versions": {"onnx": 18},
        "symbols": symbols,
        "inputs": [
            {"name": name, "type": {"dtype": dtype, "shape": map(str, shape)}}
            for name, (dtype, *shape) in inputs.items()
        ],
        "nodes": nodes,
        "outputs": [{"name": "y"}],
    }
    return message_types()["CompileRequest"](arch="sm_90", gpu={"multiprocessors": 1}, graph=graph)


def node(op, *inputs, output="y", **fields):
    return {"op": op, "inputs": inputs, "outputs": [output], **fields}


def with_gaps():
    request = request_for([node("onnx.Tanh", "x")], x=("F32", 256, 256))
    request.graph.inputs[0].type.strides.extend(["1000", "2"])
    return request


REQUESTS = {
    "indices out of range": lambda: request_for(
        [node("onnx.Gather", "table", "rows")], table=("F32", 100, 256), rows=("I64", 256)
    ),
    "variants by the length of a row": lambda: request_for(
        [node("onnx.Softmax", "x")], [{"name": "n", "hint": 8192}], x=("F32", 8, "n")
    ),
    "partial results": lambda: request_for([node("onnx.ReduceSum", "x")], x=("F32", 1 << 18)),
    "gaps between the elements": with_gaps,
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_trial_runs_on_garbage(caller, name, tmp_path):
    """The virtual GPU fills new memory with 0xa5, and faults at the first byte outside it."""
    [contest] = contests_of(caller, REQUESTS[name]())
    for trial in contest.trials:
        (tmp_path / "trial.plan").write_bytes(trial.plan)
        assert Cli(**clock.environment("values")).json("run", tmp_path / "trial.plan")["kernels"]


@pytest.mark.parametrize(("hint", "contests"), [(1024, 0), (8192, 1), (1 << 40, 0)])
def test_hints_that_leave_no_elements_or_too_many_have_no_contest(caller, hint, contests):
    symbols = [{"name": "n", "hint": hint}]
    request = request_for([node("onnx.Tanh", "x")], symbols, x=("F32", "n - 2000", 1024))
    assert len(contests_of(caller, request)) == contests


def test_a_winner_for_one_size_is_right_for_all(caller, tmp_path):
    request = REQUESTS["variants by the length of a row"]()
    [contest] = contests_of(caller, request)
    # Under a model of its own, so that the contest stays open for the other test.
    decided = tune(caller, request, gpu_model="other", reports=[in_favour(contest, 1)])
    request.schedules.update(decided.schedules)
    assert request.schedules
    (tmp_path / "tuned.plan").write_bytes(caller.compile(request).plan)
    for length in 5, 3000, 9000:
        x = np.random.default_rng(length).normal(size=(8, length)).astype(np.float32)
        found, _ = Cli().run(tmp_path / "tuned.plan", "sim", {"input0": x})
        expected, _ = Cli().run(saved(request, tmp_path), "host", {"x": x})
        np.testing.assert_allclose(found["output0"], expected["y"], rtol=1e-5)
