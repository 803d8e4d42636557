"""Runs each case of traps.py through one compiled copy of its function, and through eager."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import kfuse.torch
from tests.torch import traps
from tests.torch.harness import compiled, copied, sharing

NAMES = [name.removeprefix("case_") for name in vars(traps) if name.startswith("case_")]
BAD_INDEX = "bad_gather_index_raises"
DYNAMIC = {"derived_size_one"}
STRIDES = {"output_strides"}
# Eager's own error is not small there.
TOLERANCE = {"variance_far_from_zero": 1e-2}


@pytest.mark.parametrize("name", [name for name in NAMES if name != BAD_INDEX])
def test_trap(name):
    fn, calls = getattr(traps, f"case_{name}")()
    fused = compiled(fn, dynamic=name in DYNAMIC, fallback=False)
    for call in calls:
        args, eager_args = copied(call), copied(call)
        got = tree_leaves((fused(*args), args))
        want = tree_leaves((fn(*eager_args), eager_args))
        tolerance = TOLERANCE.get(name)
        torch.testing.assert_close(
            got, want, equal_nan=True, rtol=tolerance, atol=tolerance, check_stride=name in STRIDES
        )
        assert sharing(got) == sharing(want)
    assert all(report.summary for report in kfuse.torch.reports())


def test_bad_index_raises():
    # Always on the simulator: on a GPU, PyTorch's own check would end the CUDA context.
    fn, calls = getattr(traps, f"case_{BAD_INDEX}")()
    fused = compiled(fn, device="sim", fallback=False)
    for args in calls:
        with pytest.raises((IndexError, RuntimeError), match=r"range|bounds"):
            fused(*args)
