"""kfuse.Model, which runs the CLI's files from Python."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from kfuse import Error, Model

VIRTUAL_GPU = Path(__file__).parents[3] / "build/release/virtual-gpu"
TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
X = np.float32([[1, 2, 3], [4, 5, 6]])
ROWS = np.int64([3, 0])
Y = TABLE[ROWS] - X


def save_model(path, **options):
    """y = table[rows] - x, and the same in bf16."""
    tensor, types = helper.make_tensor_value_info, onnx.TensorProto
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "rows.1"], ["picked"]),
            helper.make_node("Sub", ["picked", "x"], ["y"]),
            helper.make_node("Cast", ["y"], ["short"], to=types.BFLOAT16),
        ],
        "test",
        [tensor("x", types.FLOAT, ["n", 3]), tensor("rows.1", types.INT64, ["n"])],
        [tensor("y", types.FLOAT, None), tensor("short", types.BFLOAT16, None)],
        [numpy_helper.from_array(TABLE, "table")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, path, format="protobuf", **options)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory, client):
    return Model(save_model(tmp_path_factory.mktemp("model") / "M.ONNX"), "sim", client=client)


def test_inputs_go_by_position_or_by_name(model):
    assert (model.inputs, model.outputs) == (("x", "rows.1"), ("y", "short"))
    for y, short in (model.run(X, ROWS), model.run(**{"rows.1": [3, 0], "x": X})):
        np.testing.assert_array_equal(y, Y, strict=True)
        np.testing.assert_array_equal(short, Y.astype(ml_dtypes.bfloat16), strict=True)
    assert model.run(X[:0], ROWS[:0])[0].shape == (0, 3)


@pytest.mark.parametrize(
    "x", [np.asfortranarray(X), X.astype(">f4"), np.repeat(X, 2, 1)[:, ::2]], ids=["F", ">", "::2"]
)
def test_an_array_may_have_any_layout(x, model):
    np.testing.assert_array_equal(model.run(x, ROWS)[0], Y)


@pytest.mark.parametrize(
    ("arrays", "named", "kind", "message"),
    [
        ([X], {}, TypeError, "takes the inputs"),
        ([X, ROWS, X], {}, TypeError, "3 by position"),
        ([X], {"x": X}, TypeError, "takes the inputs"),
        ([X], {"rows": ROWS}, TypeError, "takes the inputs"),
        ([X, ["a", "b"]], {}, TypeError, "'rows.1' is an array of <U1"),
        ([X.astype(np.float64), ROWS], {}, Error, "input 0.*f64.*f32"),
        ([X, ROWS[:1]], {}, Error, "input 1.*shape"),
        ([X, ROWS + 1], {}, Error, "out of range"),
    ],
)
def test_a_bad_call_is_named_and_does_no_harm(arrays, named, kind, message, model):
    with pytest.raises(kind, match=message):
        model.run(*arrays, **named)
    np.testing.assert_array_equal(model.run(X, ROWS)[0], Y)


def test_an_array_gets_the_strides_that_the_graph_states(tmp_path, client):
    (tmp_path / "graph.txtpb").write_text("""
        inputs { name: "x" type { dtype: F32 shape: ["2", "3"] strides: ["1", "4"] } }
        nodes { op: "onnx.Neg" inputs: "x" outputs: "y" }  outputs { name: "y" }""")
    (y,) = Model(tmp_path / "graph.txtpb", "sim", client=client).run(X)
    np.testing.assert_array_equal(y, -X)


def test_threads_share_a_model(model):
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda k: model.run(X + k, ROWS)[0], range(16)))
    np.testing.assert_array_equal(outputs, [Y - k for k in range(16)])


def test_weights_are_read_once_from_the_models_own_folder(tmp_path, client, monkeypatch):
    save_model(tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KFUSE_DEVICE", "sim")
    model = Model("m.onnx", client=client)
    monkeypatch.chdir(tmp_path.parent)
    model.run(X, ROWS)
    (tmp_path / "data").unlink()
    y = model.run(X, ROWS)[0]
    del model
    gc.collect()
    np.testing.assert_array_equal(y, Y)
    with pytest.raises(Error, match=r'weight "table".*No such file'):
        Model(tmp_path / "m.onnx", client=client).run(X, ROWS)


def test_on_cuda_with_the_virtual_gpu(tmp_path, kfuse):
    """The driver checks each call, and keeps its memory apart from the host's."""
    program = f"""if True:
        import kfuse, numpy
        model = kfuse.Model({str(save_model(tmp_path / "m.onnx"))!r})
        x = numpy.float32({X.tolist()})
        try:
            model.run(x, [4, 0])
        except kfuse.Error as error:
            print(error.code)
        print(model.run(x, {ROWS.tolist()})[0].tolist())
    """
    variables = os.environ | kfuse.environment | {"LD_LIBRARY_PATH": str(VIRTUAL_GPU)}
    printed = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    out_of_range = 11
    assert printed == f"{out_of_range}\n{Y.tolist()}\n"


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(Error, match=r'none\.json": No such file'):
        Model(tmp_path / "none.json")
