"""kfuse.torch.export, kfuse.Client and plans."""

import json

import pytest
import torch

import kfuse


def scaled_softmax(scores, mask, scale):
    return torch.softmax(scores * scale + mask, -1)


@pytest.fixture
def graph():
    scores, mask = torch.empty(64, 32, device="meta"), torch.empty(32, device="meta")
    return kfuse.torch.export(scaled_softmax, (scores, mask, 0.3125))


def saved_as_json(graph, tmp_path):
    graph.save(tmp_path / "graph.json")
    return json.loads((tmp_path / "graph.json").read_text())


def test_a_plan_is_compiled_once(graph, tmp_path):
    client = kfuse.Client()
    plan = client.compile(graph, arch="sm_80")
    first, second = plan.summary(), client.compile(graph, arch="sm_80").summary()
    assert (first["cache"], first["nvrtc_compiles"]) == ("miss", 1)
    assert (second["cache"], second["nvrtc_compiles"], second["key"]) == ("hit", 0, first["key"])
    assert first["steps"] == {"kernel": 1, "memset": 0, "memcpy": 0, "library": 0, "external": 0}

    plan.save(tmp_path / "compiled")
    client.fetch(first["key"]).save(tmp_path / "fetched")
    assert (tmp_path / "compiled").read_bytes() == (tmp_path / "fetched").read_bytes()


def test_errors_have_a_cause_and_a_code(graph, tmp_path):
    with pytest.raises(kfuse.Error, match="sm_1") as raised:
        kfuse.Client().compile(graph, arch="sm_1")
    assert raised.value.code == 3
    with pytest.raises(kfuse.Error, match="no answer") as raised:
        kfuse.Client(f"unix:{tmp_path}/s").capabilities()
    assert raised.value.code == 14
    with pytest.raises(ValueError, match="not 'exact'"):
        kfuse.Client().compile(graph, arch="sm_90", numerics="exact")
    with pytest.raises(TypeError, match="not a str"):
        kfuse.Client().compile("graph.json", arch="sm_90")
    with pytest.raises(TypeError, match="not a Tensor"):
        kfuse.torch.export(torch.neg, torch.empty(1, 4))


def test_the_suffix_chooses_the_form(graph, tmp_path):
    assert [given["name"] for given in saved_as_json(graph, tmp_path)["inputs"]] == [
        "scores",
        "mask",
    ]
    graph.save(tmp_path / "graph.txtpb")
    assert 'op: "aten._softmax.default"' in (tmp_path / "graph.txtpb").read_text()
    graph.save(str(tmp_path / "graph.pb"))
    assert b"\x12\x15aten._softmax.default" in (tmp_path / "graph.pb").read_bytes()
    with pytest.raises(ValueError, match=r"not as 'graph\.onnx'"):
        graph.save(tmp_path / "graph.onnx")


def test_weights_are_inputs_and_updates_are_outputs(tmp_path):
    graph = kfuse.torch.export(torch.nn.BatchNorm1d(3), (torch.empty(5, 3, device="meta"),))
    message = saved_as_json(graph, tmp_path)
    state = ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"]
    names = ["input", *(f"self.{name}" for name in state)]
    assert [given["name"] for given in message["inputs"]] == names
    assert len(message["outputs"]) == 4
    assert "constants" not in message
    assert kfuse.Client().compile(graph, arch="sm_90").summary()["steps"]["external"] == 0


def test_an_exported_function_returns_the_new_value_of_an_input_that_it_changes(tmp_path):
    graph = kfuse.torch.export(lambda x: x.add_(1), (torch.empty(3, device="meta"),))
    graph.save(tmp_path / "graph.pb")
    outputs = kfuse.Model(tmp_path / "graph.pb", "sim").run(torch.arange(3.0).numpy())
    assert [output.tolist() for output in outputs] == [[1, 2, 3], [1, 2, 3]]


def test_a_malformed_node_is_refused_by_name():
    vector = {"dtype": "F32", "shape": ["4"]}
    for op in [op for op in kfuse.Client().capabilities()["ops"] if not op.startswith("onnx.")]:
        node = {"op": op, "inputs": ["x"], "outputs": ["y"], "attributes": {"self": {"input": 0}}}
        message = {
            "inputs": [{"name": "x", "type": vector}],
            "nodes": [node],
            "outputs": [{"name": "y"}],
        }
        with pytest.raises(kfuse.Error, match=f'node "y" \\({op}\\)'):
            kfuse.Client().compile(kfuse.Graph(message), arch="sm_90")
