"""The places where a last bit decides: recomputed values, means of equal values, floors, bounds."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from tests.torch.harness import (
    DEVICE,
    PLACE,
    assert_gradients_like_the_cpu,
    compiled,
    randn,
    with_gradients,
)


def tensor(*numbers, dtype=torch.float32):
    return torch.tensor(numbers, dtype=dtype, device=PLACE)


def gradient_of(fn, x, **options):
    return torch.autograd.grad(compiled(fn, **options)(x.requires_grad_()).sum(), x)[0]


@pytest.mark.cuda_path
def test_recomputed_value_equals_the_saved_maximum():
    found = gradient_of(lambda x: F.gelu(x).amax(-1), tensor(0.5, *[0] * 7))
    torch.testing.assert_close(found, tensor(0.86749512, *[0] * 7))


def test_recomputed_value_cancels_the_saved_one():
    assert gradient_of(lambda x: (x * 3e9).logsumexp(-1), tensor(1.1, 0)).tolist() == [3e9, 0]


def test_a_recomputed_16_bit_product_is_rounded_in_both_graphs():
    x, w = randn(2, 16, 32, dtype=torch.bfloat16) * 16
    assert_gradients_like_the_cpu(lambda x, w: (x * w).logsumexp(-1), x, w)


@pytest.mark.parametrize(
    "layer",
    [lambda x: F.layer_norm(x, x.shape[-1:]), lambda x: x.softmax(-1), lambda x: x.cumsum(-1)],
    ids=["layer norm", "softmax", "scan"],
)
def test_a_checkpoint_does_not_repeat_a_sum_in_another_order(layer):
    def fn(x, probe):
        return checkpoint(lambda x: layer(x.t()) + probe, x, use_reentrant=False).amax(-1)

    x, probe = randn(3001, 8), torch.zeros(8, 3001, device=PLACE)
    assert_gradients_like_the_cpu(fn, x, probe)


def test_the_moments_of_short_rows_are_saved_though_they_are_cheap_to_repeat():
    def fn(x, y, w):
        x = F.layer_norm(x, x.shape[-1:], w).clamp(-0.75, 1.25)
        x = x - x.mean(-1, True)
        return torch.where(y > 0, x, x * w).amin(0)

    torch.manual_seed(50)
    assert_gradients_like_the_cpu(fn, *randn(2, 8, 8), randn(8))


NORMS = {
    "layer": lambda x: F.layer_norm(x, x.shape[-1:]),
    "group": lambda x: F.group_norm(x[:, None], 1, x.new_full((1,), 1.3)),
    "batch": lambda x: F.batch_norm(x.t(), None, None, training=True),
    "variance": lambda x: x.var(-1),
    "written out": lambda x: (x - x.mean(-1, keepdim=True)) * 1e6,
}


@pytest.mark.parametrize("numerics", ["default", "strict"])
@pytest.mark.parametrize(
    ("length", "dtype"),
    [(768, torch.float32), (7, torch.float64), (3001, torch.bfloat16), (70001, torch.float32)],
    ids=str,
)
def test_constant_row_normalises_to_zero(length, dtype, numerics):
    def fn(x):
        return [norm(x) for norm in NORMS.values()], x.mean(-1)

    values = tensor(54321.7, -1e30, torch.finfo(dtype).max, dtype=dtype)
    x = values[:, None].repeat(1, length)
    centred, mean = compiled(fn, numerics=numerics, fallback=False)(x)
    assert [name for name, y in zip(NORMS, centred, strict=True) if y.any()] == []
    assert torch.equal(mean, values)


def test_a_mean_still_passes_on_what_is_not_finite():
    x = tensor((1, torch.inf), (torch.inf, torch.inf), (torch.nan, 1), (-torch.inf, torch.inf))
    torch.testing.assert_close(compiled(lambda x: x.mean(1))(x), x.mean(1), equal_nan=True)


@torch.library.custom_op("rounding::floor", mutates_args=())
def custom_floor(x: torch.Tensor) -> torch.Tensor:
    return x.floor()


custom_floor.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    "onward",
    [
        lambda q: q.sort().values.floor(),
        lambda q: (q.sort().values @ torch.eye(3, device=q.device)).long(),
        lambda q: custom_floor(q).sort().values,
        lambda q: torch.histc(q, 5, 0, 5).cumsum(0).argmax() + tensor(-3, -2, 0),
    ],
    ids=["sort", "product", "custom op", "histogram"],
)
def test_quotient_reaches_a_floor_through_an_external_op(onward):
    found = compiled(lambda x, d: onward(x / d))(tensor(82, 41, 164), tensor(41))
    assert found.tolist() == [1, 2, 4]


def test_a_quotient_that_only_the_backward_graph_compares_is_exact():
    def fn(x, d):
        return (x / d).sort().values.clamp(min=1, max=4)

    found = with_gradients(compiled(fn))(tensor(82, 41, 164), tensor(41))
    torch.testing.assert_close(found, with_gradients(fn)(tensor(82, 41, 164), tensor(41)))


def test_bound_is_rounded_to_the_tensor_s_type():
    """The bf16 nearest to 0.9 lies below it, and so within the bounds."""
    x = torch.full((64,), 0.9, dtype=torch.bfloat16, device=PLACE)
    assert gradient_of(lambda x: F.hardtanh(x, -0.9, 0.9), x).unique().tolist() == [1]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("bound", [0.9, 0.3])
def test_values_at_a_bound_fall_on_eager_s_side(dtype, bound):
    def fn(*copies):
        return [op(x) for op, x in zip(ops, copies, strict=True)]

    ops = [
        lambda x: F.hardtanh(x, -bound, bound),
        lambda x: F.hardshrink(x, bound),
        lambda x: F.softplus(x, 1, bound),
        lambda x: x.clamp(-bound, bound),
        lambda x: x * (x > bound),
    ]
    # CUDA's kernels of these two differ from the CPU's, which the virtual GPU computes with.
    if DEVICE != "cuda":
        ops += [lambda x: F.threshold(x, bound, 7), lambda x: x.abs().logit(bound / 3)]
    near = tensor(bound, -bound, bound / 3, 1 - bound / 3, dtype=dtype)
    x = torch.cat([near, near.nextafter(near * 2), near.nextafter(near * 0)]).repeat(16)
    found, expected = (with_gradients(run)(*[x] * len(ops)) for run in (compiled(fn), fn))
    torch.testing.assert_close(found, expected, rtol=0.02, atol=1e-3)


@pytest.mark.cuda_path
def test_a_threshold_is_rounded_where_the_device_s_kernel_rounds_it():
    """The bf16 nearest to 0.3 lies above it. CUDA compares in bf16, and the CPU in float32."""
    x = torch.full((64,), 0.3, dtype=torch.bfloat16, device=PLACE)
    slope = 0 if DEVICE == "cuda" else 1
    assert gradient_of(lambda x: F.threshold(x, 0.3, 7), x).unique().tolist() == [slope]
