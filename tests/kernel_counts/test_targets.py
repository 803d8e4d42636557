"""The workloads' kernels meet the targets of docs/counts.md that need no disassembler."""

import pytest

import kfuse
from bench.kernel_counts.cases import count_plan, export
from bench.workloads import WORKLOADS

MEETING = [
    "bias_gelu",
    "swiglu",
    "adamw_step",
    "lstm_cell",
    "rope",
    "residual_rms_norm",
    "layer_norm",
    "layer_norm_backward",
    "masked_softmax",
    "softmax_short_rows",
    "softmax_long_rows",
    "cross_entropy",
    "group_norm_silu",
    "batch_norm_relu",
    "bias_grad",
    "mean_squared_error",
    "transpose_add",
    "nchw_to_nhwc",
    "embedding_norm",
    "scale_many_tensors",
    "long_cumsum",
    "block_quantise",
]


@pytest.fixture(scope="module")
def client():
    return kfuse.Client()


@pytest.mark.parametrize("name", MEETING)
def test_counts(name, client):
    counts = count_plan(export(WORKLOADS[name]), client, with_sass=False)
    assert counts.misses() == [], counts
    # Less than the least would be a fault of the method.
    assert counts.traffic >= 0.999 - 3 * counts.traffic_error, counts
