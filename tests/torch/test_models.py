"""Tiny models of Hugging Face's transformers: inference, training, checkpointing and DDP."""

import copy

import pytest
import torch

import kfuse.torch
from bench import models
from kfuse import _plan
from kfuse.torch._ops import is_library_op
from tests.matching import assert_matches
from tests.torch.harness import PLACE, compiled, in_float64, output_of, randn, start_python
from tests.torch.training import assert_trains_like_eager, trainable


def assert_compiled(parts):
    reports = kfuse.torch.reports()
    assert [report.name.split(", ")[1] for report in reports] == parts
    for report in reports:
        assert report.summary["steps"]["kernel"] > 0
        assert [op for op, _ in report.left_to_pytorch if not is_library_op(op)] == []


def assert_infers_like_eager(model, fused, x):
    assert_matches(fused(x), model(x), in_float64(copy.deepcopy(model).double(), x))


@pytest.mark.parametrize("name", models.NAMES)
@torch.no_grad()
def test_inference(name):
    model, x = (part.to(PLACE) for part in models.build(name, tiny=True))
    assert_infers_like_eager(model, compiled(model, fallback=False), x)
    assert_compiled(["inference"])


@pytest.mark.parametrize("name", models.NAMES)
@torch.no_grad()
def test_one_plan_serves_five_sizes(name):
    model, x = (part.to(PLACE) for part in models.build(name, tiny=True))
    fused = compiled(model, dynamic=True, fallback=False)
    for batch, length in [(2, 17), (3, 5), (4, 4), (6, 40), (5, 2)]:
        images = randn(batch, *x.shape[1:])
        tokens = torch.randint(1000, (batch, length), device=PLACE)
        assert_infers_like_eager(model, fused, images if x.is_floating_point() else tokens)
    assert_compiled(["inference"])


@pytest.mark.parametrize("name", models.NAMES)
def test_a_full_size_model_leaves_pytorch_only_its_library_calls(name):
    with torch.device("meta"):
        model, x = models.build(name)
    plan = kfuse.Client().compile(kfuse.torch.export(model, (x,)), "sm_90")
    left = [step["external"]["op"] for step in _plan.describe(plan)["steps"] if "external" in step]
    assert left
    assert [op for op in left if not is_library_op(op)] == []


@pytest.mark.parametrize("checkpointing", [False, True], ids=["plain", "checkpointing"])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
# transformers sets a context variable within each layer, and resets it there too.
@torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True)
def test_training(name, checkpointing):
    assert_trains_like_eager(*trainable(name, checkpointing), compiled)
    assert_compiled(["forward", "backward"])
    # Each layer's attention has four products in its gradient, and two more if it is recomputed.
    products = [op for op, _ in kfuse.torch.reports()[1].left_to_pytorch if ".bmm." in op]
    assert len(products) == 2 * (6 if checkpointing else 4)


@pytest.mark.parametrize("scheme", ["ddp", "fsdp2"])
def test_two_ranks_of_which_one_is_eager(tmp_path, scheme):
    program = """
        import sys
        from tests.torch.training import run_rank
        run_rank(int(sys.argv[1]), *sys.argv[2:])
    """
    store = tmp_path / "store"
    ranks = [start_python(program, rank, store, scheme, GLOO_SOCKET_IFNAME="lo") for rank in (0, 1)]
    try:
        compiling, eager = (int(output_of(rank)) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert compiling > 4
    assert eager == 0
