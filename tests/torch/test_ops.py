"""The aten dialect against eager, op by op, over dtypes and special values.

All the ops of one test share a graph, so that few kernels are compiled.
"""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from tests.matching import assert_matches
from tests.torch.harness import (
    PLACE,
    assert_like_eager,
    compiled,
    in_float64,
    left_to_pytorch,
    randn,
    with_error_bounds,
)

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64]
NAMES = "arange cat empty_like float64 full_like stack var_mean where zeros_like"


def table(text, parameters):
    """The expressions that semicolons and line breaks separate, each as a function."""
    expressions = [part.strip() for line in text.splitlines() for part in line.split(";")]
    scope = {"torch": torch, "F": F} | {name: getattr(torch, name) for name in NAMES.split()}
    return {e: eval(f"lambda {parameters}: {e}", scope) for e in expressions if e}


UNARY = table(
    """
    x.abs(); -x; x.sign(); x.sgn(); x.relu(); x.reciprocal(); ~x; x.floor(); x.ceil(); x.trunc()
    x.round(); x.sqrt(); x.rsqrt(); x.exp(); x.exp2(); x.expm1(); x.log(); x.log2(); x.log10()
    x.log1p(); x.sin(); x.cos(); x.tan(); x.asin(); x.acos(); x.atan(); x.sinh(); x.cosh()
    x.tanh(); x.asinh(); x.acosh(); x.atanh(); x.erf(); x.erfc(); x.sigmoid(); x.isnan()
    x.isinf(); x.signbit(); x.logical_not(); x.bool(); x.half(); x.bfloat16(); x.double()
    x ** 2; x ** 3; x ** 0; x ** -1.0; x ** -2.0; 2.5 ** x; x + 3; x + True; 0.1 - x; x * 0.1
    x / 3; x // 2; x % -3; x.fmod(2); x.clamp(1, 2); x.clamp(min=0.5); x > 0.1; x == 1; x <= -1
    x << 2; x >> 1; x & 5; where(x > 0, x, 0.5); x.masked_fill(x < 1, 1); x.nan_to_num(2, 3, 4)
    """,
    "x",
)
BINARY = table(
    """
    x + y; x - y; x * y; x / y; x.add(y, alpha=2); x.sub(y, alpha=3); x // y; x % y; x.fmod(y)
    x.div(y, rounding_mode="trunc"); x.atan2(y); x.copysign(y); x.minimum(y); x.maximum(y)
    x.fmin(y); x.fmax(y); x.clamp(max=y); x & y; x | y; x ^ y; x << y; x >> y; x == y; x != y
    x < y; x <= y; x > y; x >= y; x.logical_and(y); x.logical_or(y); x.logical_xor(y)
    where(x > y, x, y)
    """,
    "x, y",
)
PROMOTIONS = table("x + y; x / y; x < y; x == y; x * y[0, 3]; x < y[0, 3]; x[3, 0] >= y", "x, y")
REDUCTIONS = table(
    """
    x.sum(1); x.sum((0, 2), keepdim=True); x.sum(1, dtype=float64); x.prod(1); x.mean(1)
    x.amax(1); x.min(); x.max(1); x.argmin(1); x.argmax(); x.any(1); x.all((0, 2)); x.any(())
    x.var(1); var_mean(x[:, 3:], 1, correction=0, keepdim=True); x.std(1, correction=1.5)
    x.softmax(1); x.log_softmax(1); x[0, 0, 0].sum(0); x[0, 0, 0].argmax(0)
    x.cumsum(1); x.cumsum(-1, dtype=float64); x.cumprod(0); x[0, 0, 0].cumsum(0)
    """,
    "x",
)
VIEWS = table(
    """
    x.view(6, -1); x.transpose(0, 2).reshape(-1); x[0].t(); x.permute(2, 0, 1); x[:, None, 1:, ::2]
    x[-1, :, 2]; x[:, :1].squeeze(); x[:1].squeeze((0, 1)); x[:, :1].expand(2, -1, 3, -1)
    x[:, 7:]; x.split(3, 2)[1]; x.split([1, 2], 1)[1]; x.unbind(1)[2]; x.diagonal(1, 1, 2)
    x.diagonal(-1, 2, 0); x.unfold(2, 2, 2); x.flip(0, 2); x.roll((1, -5), (1, 2)); x.roll(7)
    x.repeat(2, 1, 2, 1); cat([x, x.new_zeros(0), x.int()], 1); stack([x, -x], -1); x.tril(1)
    F.pad(x, (1, -1, 0, 2), value=7); x.slice_scatter(-x[:, 1:], 1, 1)
    x.slice_scatter(-x[..., :2], 2, -3, None, 2); full_like(x, 3) + x.new_ones(4); zeros_like(x)
    arange(3, 11, 2, device=x.device) * x; arange(0.5, 2.5, 0.5, device=x.device) * x
    empty_like(x).copy_(x[0]); x.clone().fill_(x[1, 1, 1]); F.pixel_shuffle(x.view(4, 2, 3), 2)
    x.select_scatter(x[0], 0, -1); x.diagonal_scatter(-x[:, :2, 0], -1, 1, 2)
    """,
    "x",
)
GATHERS = table(
    """
    F.embedding(i.abs(), x[0]); x.index_select(1, i[0].abs()); x.index_select(2, i[0, 0].int())
    x.gather(2, i.abs()[:, None]); x.gather(0, i[None, :, :0]); x[0, 0, 0].gather(0, i[0, 1])
    x.take(i * 9); x[i]; x[:, i]; x[..., i.int()]; x[i, i[0]]; x[:, i[:, :1], i[1]]; x[i, :, i]
    x[None][:, i[0], :, i[1]]; x[i[:0]]; x.exp()[i] * x.sum(0)[i[0]][:, None]
    x[i[i[0] // 2]]; x.new_ones(3, 1).expand(3, 2)[i]; arange(3, device=x.device)[i]
    F.pad(x, (2, 1, 0, 3), "reflect"); F.pad(x, (3, 1), "replicate")
    F.interpolate(x[None], scale_factor=1.5)
    """,
    "x, i",
)
SCATTERS = table(
    """
    x.index_put((i,), x[0]); x.index_put((i, i[0]), x[:2, :3], True); x.index_put((i[:0],), x[0])
    x.index_put((i[0],), x[None]); torch.ops.aten.index_put(x, [None, i[1]], x[:, 1:])
    torch.ops.aten.index_put(x, [i[1], None, i[1]], x[..., 0], True); x.index_fill(2, i[1], 1)
    x.index_add(1, i[1].abs(), x[:, 1:]); x.index_add(0, i[1].abs().int(), x, alpha=2)
    x.index_copy(2, i[1].abs(), x[..., :3]); x.index_fill(0, i[0, 0], x[1, 1, 1])
    x[0, 0, 0].index_add(0, i[0, 1], x[1, 1, 1]); x.scatter(2, i.abs()[:, None], x)
    x.scatter(0, i.abs()[..., None], 1); x.scatter_add(1, i.abs()[None], x.flip(0))
    x.scatter_add(0, i[None, :, :0], x); x.scatter_reduce(2, i.abs()[None], x, "prod")
    x.scatter_reduce(2, i.abs()[None], x, "amax"); x.scatter_reduce(1, i.abs()[None], x, "amin")
    x.scatter_reduce(0, i.abs()[None], x, "sum", include_self=False); x.put(i * 9, x[0, :3, :2])
    x.scatter_reduce(2, i.abs()[None], x.flip(2), "amax", include_self=False)
    x.index_put((x > 1,), x[0, 0, 0]); torch.ops.aten.index_put(x, [None, x[0, :, 0] > 0], x[1, :1])
    x.masked_scatter(x[0] > 0, x.flip(1)); x.index_reduce(1, i[1].abs(), x[:, 1:], "amin")
    """,
    "x, i",
)
INDEXING = table(
    """
    F.embedding(i, x); F.embedding(i, x, padding_idx=1); x[i]; x[:, i[0]]; x[i, i]; x.gather(1, i)
    x.take(i * 5); x.index_copy(0, i[0, :2], x[2:].sin()); x.index_put((i[0, 1:],), x[0] * 2)
    x.index_select(1, i[1]); x.scatter_add(0, i, x[2:] ** 2); x.index_add(0, i[1], x[:3].exp())
    """,
    "x, i",
)
POOLS = table(
    """
    F.max_pool2d(x, 2); F.max_pool2d(x, 3, 2, 1, return_indices=True); F.max_pool1d(x, 3, 1)
    F.max_pool2d(x, (2, 3), (3, 1), (1, 0), (1, 2), ceil_mode=True, return_indices=True)
    F.max_pool3d(x[None], 2, ceil_mode=True, return_indices=True); F.avg_pool2d(x, 3, 2, 1)
    F.avg_pool2d(x, 3, 2, 1, ceil_mode=True); F.avg_pool2d(x, 4, 3, 2, True, False)
    F.avg_pool2d(x, [2], divisor_override=3); F.avg_pool3d(x[None], 2, 1, 1, False, False)
    F.adaptive_avg_pool2d(x, (2, 7)); F.adaptive_max_pool2d(x, (3, 1), return_indices=True)
    F.adaptive_avg_pool2d(x, (4, 9)); F.adaptive_max_pool2d(x, (4, 3), return_indices=True)
    """,
    "x",
)
WINDOWS = table(
    """
    F.max_pool2d(x, 3, 2, 1); F.max_pool2d(x, 2, (3, 1), 0, (1, 2), ceil_mode=True)
    F.avg_pool2d(x, 3, 2, 1, True, False); F.adaptive_max_pool2d(x, (4, 3))
    F.adaptive_avg_pool2d(x, (4, 9)); F.pad(x, (3, 1, -1, 4), "reflect")
    F.pad(x, (2, -1, 1, 3), "replicate")
    """,
    "x",
)
SPECIAL = table("x.lgamma(); x.digamma(); (x / 3).erfinv(); x.hypot(x.flip(0) * 1e30)", "x")
LOSSES = table(
    """
    F.cross_entropy(x, t); F.cross_entropy(x, t, w, reduction="none", ignore_index=2)
    F.nll_loss(x, t, w, ignore_index=0); F.nll_loss(x, t, reduction="sum"); F.nll_loss(x[0], t[0])
    F.nll_loss(x[1], t[1], w, reduction="none"); F.cross_entropy(x, t, label_smoothing=0.1)
    F.nll_loss(x[:2], t[:2] * 0 - 100); F.nll_loss(x.view(2, 4, 3), t.view(2, 3), w, ignore_index=1)
    """,
    "x, t, w",
)
LAYERS = table(
    """
    F.gelu(x); F.gelu(x, approximate="tanh"); F.silu(x); F.elu(x); F.leaky_relu(x); F.mish(x)
    F.hardswish(x); F.softplus(x); F.logsigmoid(x); F.glu(x); F.relu6(x); x.abs() ** x
    x.abs() ** 0.5; x.abs() ** -0.5; x.abs() ** 1.7; x.logsumexp(1); x.norm(dim=1); x.softmax(1)
    F.layer_norm(x, (8,)); F.rms_norm(x, (8,)); F.group_norm(x[..., None], 2); x[1:, ::2] * 2
    F.batch_norm(x, None, None, training=True); F.mse_loss(x, x.flip(0)); x.lerp(x.flip(0), 0.3)
    """,
    "x",
)


def special_values(dtype):
    if dtype == torch.bool:
        values = [True, False, True, True]
    elif dtype.is_floating_point:
        values = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 0.1, 7.75, math.inf, -math.inf, math.nan]
    else:
        limits = torch.iinfo(dtype)
        values = [1, 2, 3, 7, 0, limits.max, *([-1, -5, limits.min + 1] if limits.min else [])]
    return torch.tensor(values, dtype=dtype, device=PLACE)


def assert_ops_match(ops, *args, each_element=False, **options):
    """Checks each op that eager accepts these arguments for, with none of it left to PyTorch."""
    references = {}
    for text, op in ops.items():
        try:
            op(*(torch.ones_like(x, device="meta") for x in args))
            references[text] = op(*args)
        except (RuntimeError, TypeError):
            continue
    assert len(references) >= len(ops) / 2
    chosen = [ops[text] for text in references]
    results = compiled(lambda *args: [op(*args) for op in chosen], fallback=False, **options)(*args)

    failures = []
    for (text, reference), actual in zip(references.items(), results, strict=True):
        _, bounds = with_error_bounds(ops[text], *args)
        parts = map(tree_leaves, (actual, reference, in_float64(ops[text], *args)))
        for *triple, bound in zip(*parts, bounds, strict=True):
            try:
                assert_matches(*triple, bound)
                # A lone op that cannot cancel is held to the last places of each element.
                for elements in (
                    zip(*map(torch.flatten, triple), strict=True) if each_element else ()
                ):
                    assert_matches(*elements)
            except AssertionError as error:
                failures.append(f"{text}: {error}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_unary(dtype):
    assert_ops_match(UNARY, special_values(dtype), each_element=True)


def test_special_functions():
    # Beside their zeros, their poles and the ends of their domains, and far out.
    near = torch.tensor([1.0, 2.0, 1.4616321, -2.457025, -3.0, 3.0], device=PLACE)
    far = torch.tensor([1e-30, -1e-5, 12.5, 1e4, 3e30, -40.25], device=PLACE)
    x = torch.cat([special_values(torch.float32), near, near * (1 - 2**-22), far])
    assert_ops_match(SPECIAL, x, each_element=True)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_binary(dtype):
    x = special_values(dtype)
    divisors = x if dtype.is_floating_point else x[x != 0]
    assert_ops_match(BINARY, x[:, None], divisors[None])


@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.uint8, torch.int8),
        (torch.bool, torch.int32),
        (torch.int64, torch.float16),
        (torch.float16, torch.bfloat16),
        (torch.float32, torch.float64),
    ],
    ids=str,
)
def test_type_promotion(dtypes):
    x, y = map(special_values, dtypes)
    assert_ops_match(PROMOTIONS, x[:, None], y[None])


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.bfloat16, torch.float32], ids=str)
def test_reductions(dtype):
    x = (randn(3, 5, 4) * 3).to(torch.int8 if dtype == torch.bool else dtype).to(dtype)
    if dtype.is_floating_point:
        x[0, 2, 0], x[1, 1:3, 1], x[2, 0, 2] = math.inf, math.nan, -math.inf
    assert_ops_match(REDUCTIONS, x)


def test_views():
    # Adding makes a kernel read through each view.
    ops = {text: lambda x, op=op: op(x) + 1 for text, op in VIEWS.items()}
    assert_ops_match(ops, torch.arange(24.0, device=PLACE).view(2, 3, 4))


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16], ids=str)
def test_gathers(dtype):
    indices = torch.tensor([[2, 0, -1], [1, -2, 1]], device=PLACE)
    assert_ops_match(GATHERS, randn(3, 4, 5).relu().to(dtype), indices)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.bfloat16, torch.float32], ids=str)
def test_scatters(dtype):
    # The CPU is the reference: on a GPU, PyTorch leaves it to chance which of two updates stays.
    x = (randn(3, 4, 5) * 3).relu().to(dtype).cpu()
    assert_ops_match(SCATTERS, x, torch.tensor([[2, 0, -1], [1, -2, 1]]), device="sim")


def test_indexing_and_its_gradients():
    assert_gradients_match(
        INDEXING, randn(4, 3), torch.tensor([[2, 0, 2], [1, 1, 0]], device=PLACE)
    )


def test_sums_by_atomics_are_left_to_pytorch_when_it_must_be_deterministic():
    def fn(x, i):
        return x.index_add(0, i, x), x.long().index_add(0, i, x.long()), x.index_put((i,), x)

    torch.use_deterministic_algorithms(True)
    try:
        assert_like_eager(fn, randn(3, 4), torch.tensor([1, 1, 0], device=PLACE))
    finally:
        torch.use_deterministic_algorithms(False)
    assert left_to_pytorch() == ["aten.index_add.default"]


@pytest.mark.parametrize(
    ("text", "bad"),
    [
        ("F.embedding(i, x)", [-1, 3]),
        ("x.gather(1, i[None]).sum()", [-1, 4]),
        ("x[:, i]", [-5, 4, 2**32, -(2**63)]),
        ("x[i * 0, i + 1]", [3]),
        ("F.cross_entropy(x[:2], i)", [-1, 4]),
        ("x.index_put((i,), x[0])", [-4, 3]),
        ("x.scatter_add(1, i[None], x)", [-1, 4]),
    ],
)
def test_a_bad_index_is_an_error(text, bad):
    (op,) = table(text, "x, i").values()
    # Always on the simulator, which reports it at once.
    fused, x = compiled(op, fallback=False, device="sim"), torch.randn(3, 4)
    for index in bad:
        for run in (op, fused):
            with pytest.raises((IndexError, RuntimeError), match=r"out of (range|bounds)"):
                run(x, torch.tensor([0, index]))
        torch.testing.assert_close(fused(x, torch.tensor([2, 0])), op(x, torch.tensor([2, 0])))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_pooling(dtype):
    # Whole numbers tie, and then the position of a maximum matters.
    x = randn(3, 6, 7).round().to(dtype)
    x[0, :3, :3], x[1, 2, 2:4] = -math.inf, math.nan
    assert_ops_match(POOLS, x)


def test_pooling_with_dynamic_sizes():
    def fn(x):
        return F.max_pool2d(x, 2, 3, 1, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, True, False)

    fused = compiled(fn, dynamic=True, fallback=False)
    for shape in [(2, 7, 9), (3, 10, 6), (2, 8, 11)]:
        assert_like_eager(fn, randn(*shape), fused=fused)


def assert_gradients_match(ops, x, *others, **options):
    """Checks each op's result, and its gradient by x."""

    def run(fn, x, *others):
        xs = [x.detach().requires_grad_() for _ in ops]
        results = fn(xs, *others)
        seeds = [torch.arange(y.numel(), device=PLACE).view(y.shape).cos().to(y) for y in results]
        return [*results, *torch.autograd.grad(results, xs, seeds)]

    def each(xs, *others):
        return [op(x, *others) for op, x in zip(functions, xs, strict=True)]

    functions = list(ops.values())
    found = [run(fn, x, *others) for fn in (compiled(each, fallback=False, **options), each)]
    for text, *triple in zip([*ops, *ops], *found, in_float64(run, each, x, *others), strict=True):
        print(text)
        assert_matches(*triple)


def test_layers_and_their_gradients():
    assert_gradients_match(LAYERS, randn(6, 8))


def test_pools_and_pads_and_their_gradients():
    assert_gradients_match(WINDOWS, randn(2, 6, 7))


def test_the_gradients_of_a_pool_and_a_pad_compile_with_dynamic_sizes():
    ops = table('F.max_pool2d(F.pad(x, (2, 1), "reflect"), 3, 2, 1)', "x")
    assert_gradients_match(ops, randn(2, 6, 7), dynamic=True)


def test_the_gradient_of_a_group_norm_compiles_with_dynamic_sizes():
    def gradient(fn, x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(fn(x), x, x.detach().cos())[0]

    norm, x = torch.nn.GroupNorm(2, 4, device=PLACE), randn(3, 4, 5)
    actual = gradient(compiled(norm, dynamic=True, fallback=False), x)
    assert_matches(actual, gradient(norm, x), gradient(norm.double(), x.double()))


def test_losses_and_their_gradients():
    targets = torch.tensor([2, 0, 3, 3, 1, 0], device=PLACE)
    assert_gradients_match(LOSSES, randn(6, 4), targets, randn(4).abs())


def test_a_mean_loss_survives_a_sum_beyond_float16():
    x = torch.full((8, 2), -30_000, dtype=torch.float16, device=PLACE)
    targets = torch.ones(8, dtype=torch.int64, device=PLACE)
    assert compiled(F.nll_loss, fallback=False)(x, targets).item() == 30_000


def test_python_scalars_keep_their_digits():
    x = torch.full((4,), 2.0**-10, dtype=torch.float16, device=PLACE)
    assert compiled(lambda x: x * 2.0**20, fallback=False)(x).tolist() == [1024.0] * 4


def test_floor_division_is_not_the_floor_of_the_quotient():
    x, y = torch.tensor([[1.0], [0.1]], dtype=torch.float64, device=PLACE)
    assert compiled(lambda x, y: x // y, fallback=False)(x, y).item() == 1.0 // 0.1 == 9.0
