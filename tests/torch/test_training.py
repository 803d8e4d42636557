"""Autocast, and the steps of torch.optim, under torch.compile."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F

import kfuse.torch
from tests.matching import assert_matches
from tests.torch.harness import (
    PLACE,
    assert_like_eager,
    compiled,
    kernel_launches,
    output_of,
    randn,
    start_python,
)

# Exact in float32, to which PyTorch's traced step rounds them and its eager one does not.
BETAS = (7 / 8, 31 / 32)
OPTIMIZERS = {
    "sgd": functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True, foreach=True),
    "adamw": functools.partial(torch.optim.AdamW, betas=BETAS, amsgrad=True, foreach=True),
    "adam, a tensor at a time": functools.partial(torch.optim.Adam, betas=BETAS, foreach=False),
}


@pytest.mark.parametrize(("dtype", "is_inside"), [(torch.bfloat16, True), (torch.float16, False)])
def test_autocast(dtype, is_inside):
    def plain(model, x):
        logits = model(x)
        return logits, F.cross_entropy(logits, targets)

    def autocast(fn):
        def run(*args):
            with torch.autocast(PLACE, dtype):
                return fn(*args)

        return run

    def results(fn, model, x):
        logits, loss = fn(model, x)
        return logits, loss, *torch.autograd.grad(loss, list(model.parameters()))

    layers = torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.LayerNorm(16), torch.nn.Linear(16, 4)
    model, x = torch.nn.Sequential(*layers).to(PLACE), randn(32, 8)
    targets = torch.randint(4, (32,), device=PLACE)
    fuse = functools.partial(compiled, fallback=False)
    actual = results(fuse(autocast(plain)) if is_inside else autocast(fuse(plain)), model, x)
    truth = results(plain, copy.deepcopy(model).double(), x.double())
    for triple in zip(actual, results(autocast(plain), model, x), truth, strict=True):
        assert_matches(*triple)
    assert (actual[0].dtype, actual[1].dtype) == (dtype, torch.float32)
    assert kernel_launches() > 0


def check_optimizer_steps(name):
    torch.compiler.reset()
    kfuse.torch.clear_reports()
    torch.manual_seed(0)
    initial = [randn(4, 6), randn(5)]
    gradients = [[torch.randn_like(x) for x in initial] for _ in range(4)]

    def train(dtype, wrap):
        weights = [x.to(dtype, copy=True).requires_grad_() for x in initial]
        optimizer = OPTIMIZERS[name](weights, lr=0.1, weight_decay=0.01)

        @wrap
        def step():
            optimizer.step()

        for given in gradients:
            for x, gradient in zip(weights, given, strict=True):
                x.grad = gradient.to(dtype, copy=True)
            step()
        return weights

    # TorchDynamo breaks the graph around every optimizer's step.
    actual = train(torch.float32, functools.partial(compiled, fullgraph=False, fallback=False))
    eager = [train(dtype, lambda step: step) for dtype in (torch.float32, torch.float64)]
    for triple in zip(actual, *eager, strict=True):
        assert_matches(*triple)
    assert kernel_launches() > 0
    assert len(kfuse.torch.reports()) <= 2, "a later step compiled again"


def test_the_fma_into_which_later_releases_turn_a_step():
    from torch._inductor.inductor_prims import fma

    assert_like_eager(fma, randn(4, 33), randn(33), randn(4, 1), fallback=False)


def test_a_step_with_clipping_and_an_average_is_a_few_launches():
    def step(weights, gradients, averages):
        total = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        torch._foreach_mul_(gradients, (1 / (total + 1e-6)).clamp(max=1))
        torch._foreach_add_(weights, gradients, alpha=-0.5)
        torch._foreach_lerp_(averages, weights, 0.25)

    lists = [[randn(k % 3 + 1, 3001) for k in range(24)] for _ in range(3)]
    assert_like_eager(step, *lists, fallback=False)
    assert sum(kfuse.torch.reports()[0].summary["steps"].values()) <= 6


def test_optimizer_steps():
    # In a process of its own: after some other tests, TorchDynamo passes over an optimizer's frames
    # and gives the backend no graph, even once it has been reset.
    program = """
        from tests.torch.test_training import OPTIMIZERS, check_optimizer_steps
        for name in OPTIMIZERS:
            check_optimizer_steps(name)
            print(name)
    """
    assert output_of(start_python(program)).splitlines() == list(OPTIMIZERS)
