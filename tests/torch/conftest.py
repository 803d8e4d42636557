"""Gives each test a fresh TorchDynamo, fresh reports and the same random numbers."""

import pytest
import torch

import kfuse.torch


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    kfuse.torch.clear_reports()
    torch.manual_seed(0)
    # By default a function that recompiles too often goes on eagerly, and would pass any test.
    # Threads that call compiled functions at once may also leave the settings for sizes changed.
    sizes = {"automatic_dynamic_shapes": True, "assume_static_by_default": True}
    with (
        torch._dynamo.config.patch(recompile_limit=64, fail_on_recompile_limit_hit=True, **sizes),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        yield
