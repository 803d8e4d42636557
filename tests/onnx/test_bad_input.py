"""Bad input gets a status and a message with the node and the cause, and harms nothing."""

import re
import sqlite3
from contextlib import closing

import pytest

from tests.clients.cli.programs import Server
from tests.onnx.models import write_model

INVALID, UNSUPPORTED = "INVALID_ARGUMENT", "UNIMPLEMENTED"
SIGNATURE = """(float[2, 3] x, float[4] z, int64[2] i, float[n, 3] d, float[1, 2, 4] cube) => (y)
    <int64[1] one = {1}, int64[1] zero = {0}, int64[1] five = {5}, int64[2] ones = {1, 1},
     int64[2] cuts = {-3, -3}, int64[2] huge = {9223372036854775807, 1}, bool yes = {1}>"""


def model(folder, nodes, opset=18):
    return write_model(folder / "model.onnx", f"{SIGNATURE} {{ {nodes} }}", opset)


def cache_rows(server):
    (file,) = (path for path in server.cache.iterdir() if path.read_bytes().startswith(b"SQLite"))
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as database:
        return list(database.iterdump())


def test_the_server_keeps_serving_and_stores_nothing(tmp_path):
    bad_graphs = [
        ("y = Add(x, a) a = Neg(y)", 'node "a" (onnx.Neg): it is on a cycle', INVALID),
        ("y = Add(x, a)", 'node "y" (onnx.Add): its input "a" is not defined', INVALID),
        ("y = Add(x, z)", 'node "y" (onnx.Add): shapes [2, 3] and [4] do not match', INVALID),
        ("y = Blend(x)", 'node "y" (onnx.Blend): the op is unknown', UNSUPPORTED),
    ]
    with Server(tmp_path) as server:
        kfuse = server.cli
        empty = cache_rows(server)
        for nodes, message, code in bad_graphs:
            error = kfuse.error("compile", model(tmp_path, nodes))
            assert message in error
            assert error.endswith(f"[{code}]\n")
            logged = rf"error={code} namespace=default peer=\S+ {re.escape(message)}"
            assert re.search(logged, server.log.read_text())
            assert message in kfuse.error(
                "run", tmp_path / "model.onnx", "--device", "sim", "--symbol", "n=1"
            )

        good = model(tmp_path, "y = Neg(x)")
        error = kfuse.error("compile", good, "--arch", "sm_13")
        assert "sm_13" in error
        assert INVALID in error
        cut = tmp_path / "cut.onnx"
        cut.write_bytes(good.read_bytes()[:-20])
        assert 'cut.onnx": it is cut off' in kfuse.error("compile", cut)

        assert cache_rows(server) == empty
        assert kfuse.json("compile", good)["cache"] == "miss"
        assert cache_rows(server) != empty


@pytest.mark.parametrize(
    ("node", "opset", "cause", "code"),
    [
        ("Neg(x)", 5, "opset 5", UNSUPPORTED),
        ("Neg(x)", 99, "opset 99", UNSUPPORTED),
        ("Add(x)", 18, "input 1 is missing", INVALID),
        ("Add(x, x, x)", 18, "at most 2", INVALID),
        ("Add(i, d)", 18, "do not match", INVALID),
        ("Add(x, d)", 18, "not always", UNSUPPORTED),
        ("Add<broadcast = 1>(x, x)", 18, '"broadcast" is not supported', UNSUPPORTED),
        ("And(i, i)", 18, "takes bool", INVALID),
        ("Cast<to = 18>(x)", 19, "FLOAT8E4M3FNUZ", UNSUPPORTED),
        ("Range(z, z, z)", 18, "cannot be reshaped", INVALID),
        ('Gelu<approximate = "quick">(x)', 20, '"quick"', INVALID),
        ("Softmax<axis = 2>(x)", 18, "axis 2 is out of range", INVALID),
        ("ReduceMean<axes = [1]>(x)", 18, '"axes" is not supported', UNSUPPORTED),
        ("ReduceMean(x, one)", 17, "at most 1", INVALID),
        ("ReduceSum(x, ones)", 18, "twice", INVALID),
        ("ReduceL2(i)", 18, "i64 is not supported", UNSUPPORTED),
        ("LayerNormalization(x, z)", 18, "does not broadcast", INVALID),
        ("Reshape(x, i)", 18, "known at compile time", UNSUPPORTED),
        ("Reshape(x, five)", 18, "cannot be reshaped", INVALID),
        ("Gather(x, five)", 18, "index 5 is out of range for an axis of size 2", INVALID),
        ("Gather(x, x)", 18, "indices must be integers", INVALID),
        ("GatherElements(x, one)", 18, "do not fit", INVALID),
        ("GatherND(five, ones)", 18, "do not fit", INVALID),
        ("CumSum(x, i)", 18, "known at compile time", UNSUPPORTED),
        ("MaxPool<kernel_shape = [2]>(x)", 18, "no axis to pool", INVALID),
        ("MaxPool(cube)", 18, '"kernel_shape" must have 1 items', INVALID),
        ("MaxPool<kernel_shape = [2], strides = [0]>(cube)", 18, "must be positive", INVALID),
        ("AveragePool<kernel_shape = [2], pads = [0, -1]>(cube)", 18, "negative", INVALID),
        ('AveragePool<kernel_shape = [2], auto_pad = "ALL">(cube)', 18, '"ALL"', INVALID),
        ("Slice(x, zero, one, zero, zero)", 18, "step cannot be 0", INVALID),
        ("Slice(x, zero, ones)", 18, "differ in length", INVALID),
        ("Split(x, ones)", 18, "one for each part", INVALID),
        ("Split(x, one)", 18, "do not add up", INVALID),
        ("Squeeze(x, one)", 18, "cannot be squeezed", INVALID),
        ("Squeeze(d)", 18, "cannot be squeezed", UNSUPPORTED),
        ("Unsqueeze(x, five)", 18, "out of range", INVALID),
        ("Transpose<perm = [0, 0]>(x)", 18, "not a permutation", INVALID),
        ("Pad(x, ones)", 18, "not two for each of 2 axes", INVALID),
        ("Pad(z, cuts)", 18, "negative size", INVALID),
        ('Pad<mode = "mirror">(z, ones)', 18, '"mirror"', INVALID),
        ("Tile(x, cuts)", 18, "not a count", INVALID),
        ("Tile(x, huge)", 18, "limit on elements", "RESOURCE_EXHAUSTED"),
        ("DepthToSpace<blocksize = 2>(x)", 18, "4 axes", INVALID),
        ("OneHot(i, ones, z)", 18, "cannot be reshaped", INVALID),
        ("Trilu(z)", 18, "out of range", INVALID),
        ("BitCast<to = 7>(x)", 26, "differ in width", INVALID),
        ("Dropout(x, , yes)", 18, "random", UNSUPPORTED),
        ("BatchNormalization(x, z, z, z, z)", 18, "cannot be reshaped", INVALID),
        ("GroupNormalization<num_groups = 0>(cube, z, z)", 21, "must be positive", INVALID),
        ("LRN<size = 0>(cube)", 18, "must be positive", INVALID),
        ('Einsum<equation = "ij,j->i">(x, z)', 18, "does not match", INVALID),
        ('Einsum<equation = "ij->ik">(x)', 18, "does not fit", INVALID),
        ('Einsum<equation = "i.j">(x)', 18, "does not fit", INVALID),
        ("Resize(x)", 18, "either a scale or a size", INVALID),
        ("Resize(x, , , cuts)", 18, "negative size", INVALID),
        ("ConvTranspose<strides = [0]>(cube, cube)", 18, "must be positive", INVALID),
        (
            'ConvTranspose<strides = [5], auto_pad = "SAME_UPPER">(cube, cube)',
            18,
            "ambiguous",
            UNSUPPORTED,
        ),
        ("Attention<q_num_heads = 3, kv_num_heads = 1>(cube, cube, cube)", 23, "reshaped", INVALID),
        ("RotaryEmbedding<num_heads = 1>(cube, x, x)", 23, "2 numbers for each token", INVALID),
        ("TensorScatter<axis = 0>(x, x)", 24, "batch", INVALID),
        ("QuantizeLinear(x, z)", 18, "cannot be reshaped", INVALID),
        ("MatMulInteger(x, x)", 18, "must hold integers", INVALID),
    ],
)
def test_a_wrong_or_unsupported_node_is_named(kfuse, tmp_path, node, opset, cause, code):
    error = kfuse.error("compile", model(tmp_path, f"y = {node}", opset))
    assert error.startswith('kfuse: node "y" (onnx.')
    assert cause in error
    assert error.endswith(f"[{code}]\n")
