"""Each element is held to a bound of its own, which no right kernel breaks."""

import tempfile
import warnings

import pytest
import torch
import torch.nn.functional as F

from kfuse.torch._launcher import Launcher
from tests.matching import assert_matches
from tests.torch.harness import (
    PLACE,
    assert_like_eager,
    compiled,
    in_float64,
    randn,
    with_error_bounds,
)


def written_through_a_view(x):
    y = x * 2
    y[1].copy_(y[1] + x[1])
    return y


@pytest.fixture
def checking(monkeypatch, tmp_path):
    monkeypatch.setenv("KFUSE_CHECK", "1")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def large_and_small():
    return torch.tensor([[1e9, 2e9, 3e9], [0.1, 0.2, 0.3]], device=PLACE)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x * x + x,
        lambda x: x.sum(1),
        lambda x: x.flip(1).cumsum(1).t().t(),
        lambda x: x.log().softmax(0),
        lambda x: x - x.mean(1, True),
        lambda x: torch.where(x < 1, x.sin(), x),
        lambda x: F.gelu(x.bfloat16()),
        lambda x: torch.cat([x, x / 3], 1),
        lambda x: x @ x.t(),
        written_through_a_view,
    ],
)
def test_a_wrong_small_element_does_not_hide_beside_a_large_one(fn):
    x = large_and_small()
    (reference,), (bounds,) = with_error_bounds(fn, x)
    truth = in_float64(fn, x)
    actual = truth.to(reference.dtype).contiguous()
    assert_matches(actual, reference, truth, bounds)
    actual.view(-1)[-1] *= 1.5
    assert_matches(actual, reference, truth)
    with pytest.raises(AssertionError, match="differs in 1 of"):
        assert_matches(actual, reference, truth, bounds)


def test_an_op_without_a_rule_leaves_no_bound_on_what_it_gives_or_writes():
    def fn(x, mean, variance):
        y = x * 2
        y[0].lgamma_()
        return x.lgamma() + 1, y, F.batch_norm(x, mean, variance, training=True), mean

    _, bounds = with_error_bounds(fn, randn(4, 3), randn(3), randn(3).exp())
    assert all(each.isinf().all() for each in bounds)


@pytest.mark.usefixtures("checking")
def test_checking_sees_a_wrong_small_element(monkeypatch):
    run = Launcher.__call__

    def faulty(self, arguments):
        results = run(self, arguments)
        results[0][1, 2] = 0
        return results

    monkeypatch.setattr(Launcher, "__call__", faulty)
    with pytest.warns(RuntimeWarning, match=r"in 1 of 6 elements, and at \[1, 2\] is 0,"):
        compiled(lambda x: x * 2 + x)(large_and_small())


@pytest.mark.usefixtures("checking")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_what_cancels_raises_no_alarm(dtype):
    def fn(x, tails):
        results = x.sum(1), x.cumsum(1), x - x.mean(1, True), x * 0.1 - x / 10, F.gelu(tails)
        # The large element leaves the small ones to their own bounds.
        return [torch.cat([y.flatten(), y.new_full((1,), 1e12)]) for y in results]

    half = randn(4, 500, dtype=dtype) * 1000
    x = torch.cat([half, -half.roll(7, 1)], 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        assert_like_eager(fn, x, torch.linspace(-9, -3, 200, dtype=dtype, device=PLACE))
