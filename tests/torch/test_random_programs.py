"""Seeded random programs and their gradients: a slice, or more with KFUSE_WHOLE_SUITES=1.

Each ends in an op whose gradient compares a value with a saved one, or subtracts the two.
"""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from tests.torch.harness import assert_gradients_like_the_cpu, randn

SEEDS = range(200 if os.environ.get("KFUSE_WHOLE_SUITES") == "1" else 10)

# A bare log_softmax would cancel against a logsumexp, and leave a gradient of rounding errors.
STEPS = """
    F.gelu(x); F.gelu(x, approximate="tanh"); F.silu(x); F.softplus(x); F.mish(x); F.elu(x)
    x.sigmoid(); x.tanh(); x.relu(); x.sin(); x.erf(); x.clamp(-0.75, 1.25); (x / 4).exp()
    x * w; x * w + y; x - y * x; x * 3.3; x * x; x / (w.abs() + 1); x / 7; torch.maximum(x, y)
    torch.lerp(x, y, 0.3); torch.where(y > 0, x, x * w); x.flip(-1); x.t().contiguous().t()
    x.softmax(-1); x.log_softmax(-1) * w; F.layer_norm(x, x.shape[-1:], w); x - x.mean(-1, True)
    x * (x.square().mean(-1, True) + 1).rsqrt(); x.cumsum(-1) / 4; x @ y.t() @ y / 64
"""
ENDS = """
    x.amax(-1); x.amin(0); x.max(); x.logsumexp(-1); (x * 40).logsumexp(0); x.median()
    x.norm(torch.inf, -1); x.logcumsumexp(-1)[:, -1]; torch.maximum(x, x.amax(-1, True))
"""


def choices(text):
    return [part.strip() for line in text.splitlines() for part in line.split(";") if part.strip()]


def draw_program(seed):
    draw = random.Random(seed)
    steps = "\n    ".join(
        f"x = {step}" for step in draw.choices(choices(STEPS), k=draw.randint(1, 4))
    )
    call = draw.choice(["body(x, y, w)"] * 2 + ["checkpoint(body, x, y, w, use_reentrant=False)"])
    source = f"def body(x, y, w):\n    {steps}\n    return x\n"
    source += f"def program(x, y, w):\n    x = {call}\n    return {draw.choice(choices(ENDS))}\n"
    return source, (draw.choice([3, 8]), draw.choice([8, 33, 64]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("seed", SEEDS)
def test_program(seed, dtype):
    source, (rows, length) = draw_program(seed)
    print(source)
    scope = {"torch": torch, "F": F, "checkpoint": checkpoint}
    exec(source, scope)
    torch.manual_seed(seed)
    x, y = randn(2, rows, length, dtype=dtype)
    assert_gradients_like_the_cpu(scope["program"], x, y, randn(length, dtype=dtype))
