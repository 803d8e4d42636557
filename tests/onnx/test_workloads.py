"""The workloads, from the files that PyTorch exports to one vectorised kernel that is right."""

import pytest
import torch

from bench.workloads import WORKLOADS
from tests.onnx.exporters import Function, each_exporter, export, run_and_compare

ARCHS = ["sm_75", "sm_80", "sm_90", "sm_120"]
ONE_KERNEL = {"kernel": 1, "memset": 0, "memcpy": 0, "library": 0, "external": 0}
ROWS = 5
# The last size of each input, where the rows that are computed have an odd length.
ODD_LENGTHS = {
    "bias_gelu": [1001, 1001],
    "swiglu": [2 * 1003],
    "lstm_cell": [4 * 251, 251],
    "residual_rms_norm": [4095, 4095, 4095],
    "layer_norm": [771, 771, 771],
    "masked_softmax": [77, 77],
}

each_workload = pytest.mark.parametrize("name", ODD_LENGTHS)


def module_of(name):
    if name == "layer_norm":  # The workload's own has its row length built in.
        return Function(lambda x, *affine: torch.layer_norm(x, (int(x.shape[-1]),), *affine))
    return Function(WORKLOADS[name].fn)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@each_exporter
@each_workload
def test_compiles_to_one_kernel_with_no_spills(kfuse, tmp_path, name, exporter):
    workload = WORKLOADS[name]
    inputs = workload.inputs(device="meta")
    path = export(Function(workload.fn), inputs, tmp_path / "model.onnx", exporter)
    for arch in ARCHS:
        summary = kfuse.json("compile", path, "--arch", arch)
        assert (summary["arch"], summary["steps"]) == (arch, ONE_KERNEL)
        assert [kernel["spill_bytes"] for kernel in summary["kernels"]] == [0]


@each_exporter
@each_workload
def test_matches_and_moves_each_tensor_once(kfuse, tmp_path, name, exporter):
    module, inputs = Function(WORKLOADS[name].fn), WORKLOADS[name].inputs(ROWS)
    path = export(module, inputs, tmp_path / "model.onnx", exporter)
    outputs = module(*inputs)
    # The PTX of the other architectures is run through the other exporter's file.
    for arch in ARCHS[::2] if exporter == "dynamo" else ARCHS[1::2]:
        report = run_and_compare(kfuse, path, module, inputs, "sim", "--arch", arch)
        assert report["steps"] == ONE_KERNEL
        counters = report["counters"]
        for x, traffic in zip(inputs, counters["inputs"], strict=True):
            if x.ndim == inputs[0].ndim:  # The others are broadcast.
                assert_moved_once(traffic["read"], x.nbytes)
        tensors = outputs if isinstance(outputs, tuple) else [outputs]
        for y, traffic in zip(tensors, counters["outputs"], strict=True):
            assert_moved_once(traffic["written"], y.nbytes)
            assert traffic["read"]["bytes"] == 0
        assert_moved_once(counters["written"], sum(y.nbytes for y in tensors))


def assert_moved_once(transfers, size):
    assert (transfers["bytes"], transfers["bytes_by_width"]) == (size, {"16": size})
    assert transfers["sectors"] >= size / 32


@each_exporter
@each_workload
def test_matches_with_odd_rows(kfuse, tmp_path, name, exporter):
    inputs = [
        x[..., :length].contiguous()
        for x, length in zip(WORKLOADS[name].inputs(ROWS), ODD_LENGTHS[name], strict=True)
    ]
    path = export(module_of(name), inputs, tmp_path / "model.onnx", exporter)
    report = run_and_compare(kfuse, path, module_of(name), inputs, "sim", "--check")
    assert report["steps"] == ONE_KERNEL


# The older exporter spells layer_norm out before opset 17, and the newer one finds RMS norms at 23.
@pytest.mark.parametrize(
    ("name", "exporter", "opset"),
    [
        *((name, "torchscript", opset) for name in ODD_LENGTHS for opset in (11, 13, 23)),
        ("bias_gelu", "dynamo", 18),
        ("residual_rms_norm", "dynamo", 23),
    ],
)
def test_other_opsets(kfuse, tmp_path, name, exporter, opset):
    module, inputs = Function(WORKLOADS[name].fn), WORKLOADS[name].inputs(ROWS)
    path = export(module, inputs, tmp_path / "model.onnx", exporter, opset_version=opset)
    assert run_and_compare(kfuse, path, module, inputs, "sim")["steps"] == ONE_KERNEL


class Block(torch.nn.Module):
    """Has weights, and computes shapes from those of its input."""

    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(512)
        for parameter in self.norm.parameters():
            torch.nn.init.normal_(parameter)

    def forward(self, x):
        heads = self.norm(x).view(x.shape[0], x.shape[1], 8, 64).transpose(1, 2)
        return heads + x[..., :1].unsqueeze(1).expand(-1, 8, -1, 64)


@each_exporter
def test_weights_and_dynamic_sizes(kfuse, tmp_path, exporter):
    axes = {0: "batch", 1: "length"}
    dynamic = (
        {"dynamic_shapes": [axes]} if exporter == "dynamo" else {"dynamic_axes": {"in0": axes}}
    )
    module = Block()
    path = export(module, [torch.randn(2, 3, 512)], tmp_path / "model.onnx", exporter, **dynamic)
    reports = [
        run_and_compare(kfuse, path, module, [torch.randn(*sizes, 512)], "sim")
        for sizes in ((3, 5), (1, 1), (0, 4), (2, 0), (1, 33))
    ]
    # The last length counts as another hint than the others.
    assert len({report["key"] for report in reports[:-1]}) == 1

    if exporter == "dynamo":
        key = kfuse.json("compile", path)["key"]
        (tmp_path / "model.onnx.data").unlink()
        assert kfuse.json("compile", path)["key"] == key
        assert "model.onnx.data" in kfuse.error("run", path, "--device", "host")
