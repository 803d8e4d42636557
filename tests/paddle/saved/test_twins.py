"""A formula is written once, so an op compiles to the same kernels from Paddle and from ONNX."""

import pytest

from tests.onnx.models import write_model
from tests.paddle.saved.twins import TWINS


def write_onnx(path, nodes, shapes):
    inputs = ", ".join(f"float{shape} {name}" for name, shape in zip("xabcd", shapes, strict=False))
    return write_model(path, f"({inputs}) => (y) {{ {nodes} }}", opset=22)


def kernels_of(kfuse, file):
    """A kernel's name ends in a hash of its source."""
    return [kernel["name"] for kernel in kfuse.json("compile", file)["kernels"]]


@pytest.mark.parametrize("name", TWINS)
def test_both_frameworks_give_the_same_kernels(name, saved, kfuse, tmp_path):
    model = write_onnx(tmp_path / "model.onnx", TWINS[name].onnx, TWINS[name].shapes)
    kernels = kernels_of(kfuse, model)
    assert kernels
    assert kernels_of(kfuse, saved.program(f"twin_{name}")) == kernels


@pytest.mark.parametrize(("shape", "axis"), [([8, 1024], 1), ([1024, 64], 0), ([1, 300_000], 1)])
def test_log_softmax_reads_no_more_than_softmax(shape, axis, kfuse, tmp_path):
    def bytes_read(op):
        model = write_onnx(tmp_path / f"{op}.onnx", f"y = {op}<axis = {axis}>(x)", [shape])
        _, report = kfuse.run(model, "sim", {}, "--check", "--arch", "sm_80")
        return report["counters"]["inputs"][0]["read"]["bytes"]

    assert bytes_read("LogSoftmax") <= bytes_read("Softmax")
