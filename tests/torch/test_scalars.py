"""Numbers and CPU tensors of one element, which the host computes as kernels' arguments."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F

import kfuse.torch
from tests.matching import assert_matches
from tests.torch.harness import (
    PLACE,
    assert_gradients_like_the_cpu,
    assert_like_eager,
    compiled,
    left_to_pytorch,
    output_of,
    randn,
    start_python,
    with_gradients,
)

pytestmark = pytest.mark.cuda_path


def test_fusion_scalar_on_the_host():
    def fn(x, rate):
        y = x * torch.tensor(2.0) * rate
        y[:, 0] = 1
        y[y < 0] = 0
        return y

    fused, x = compiled(fn, fallback=False), randn(4, 8)
    for rate in map(torch.tensor, (0.5, -3.0, math.inf, 1e-40)):
        assert torch.equal(fused(x, rate), fn(x, rate))
    (report,) = kfuse.torch.reports()
    assert report.summary["steps"]["kernel"] == 1


@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.int8, torch.int32, torch.int64, torch.bfloat16, torch.float64],
    ids=str,
)
def test_a_scalar_keeps_its_bits_and_yields_to_a_tensor_s_dtype(dtype):
    def fn(x, n, scalar):
        return x * scalar, n + scalar, x <= scalar, n > scalar, torch.where(n > 0, scalar, scalar)

    fused = compiled(fn, fallback=False)
    x, n = randn(9).half(), torch.arange(-4, 5, device=PLACE)
    for number in (-1.3, 0, 2**33 + 5 if dtype.itemsize == 8 else 100):
        scalar = torch.tensor(number, dtype=torch.float64).to(dtype)
        torch.testing.assert_close(fused(x * 0 + 2**-20, n, scalar), fn(x * 0 + 2**-20, n, scalar))
    assert len(kfuse.torch.reports()) == 1


def test_a_scalar_leaves_a_kernel_its_32_bit_indices():
    compiled(lambda x, rate: x * rate)(randn(64), torch.tensor(0.5, dtype=torch.float64))
    plan = kfuse.Client().fetch(kfuse.torch.reports()[0].summary["key"])
    assert b"using Index = int;" in kfuse._native.call_for_bytes(
        kfuse._native.library().kfuse_plan_bytes, plan._handle
    )


def test_the_host_computes_and_changes_its_own_scalars():
    def fn(x, step, table):
        step += 1
        decay = 1 - 0.5**step
        return x * decay * table[2], decay, torch.tensor(7.0)

    fused, x, table = compiled(fn, fallback=False), randn(5), torch.arange(4.0)
    ours, theirs = torch.tensor(0.0), torch.tensor(0.0)
    for _ in range(3):
        results = fused(x, ours, table)
        torch.testing.assert_close((results, ours), (fn(x, theirs, table), theirs))
        results[2].zero_()


def test_an_external_step_gets_its_scalars_as_they_were():
    def fn(x, scalar):
        return torch.special.zeta(x.abs() + 2, scalar), torch.dist(x, x * 2, x.size(0) / 2).sort()[
            0
        ]

    fused = compiled(fn, dynamic=True)
    for size, number in ((4, 1.5), (6, 2.5)):
        x, scalar = randn(size), torch.tensor(number)
        torch.testing.assert_close(fused(x, scalar), fn(x, scalar))
    assert any("zeta" in op for op in left_to_pytorch())


def test_a_gradient_flows_past_a_scalar():
    def fn(x):
        return (x * rate.sqrt()).tanh() / rate

    fused = compiled(fn, fallback=False)
    for number in (2.0, 0.25):
        rate = torch.tensor(number)
        x = randn(3, 4)
        torch.testing.assert_close(with_gradients(fused)(x), with_gradients(fn)(x))
    assert len(kfuse.torch.reports()) == 2


def check_a_scheduler_s_rate():
    def train(wrap):
        weights = [x.clone().requires_grad_() for x in initial]
        optimizer = torch.optim.AdamW(weights, lr=torch.tensor(0.1), betas=(7 / 8, 31 / 32))
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        step = wrap(optimizer.step)
        for k in range(4):
            for x in weights:
                x.grad = (x.detach() + k).sin()
            step()
            scheduler.step()
        return weights

    initial = [randn(4, 6), randn(5)]
    actual = train(lambda step: compiled(step, fullgraph=False, fallback=False))
    torch.testing.assert_close(actual, train(lambda step: step))
    return len(kfuse.torch.reports())


def test_a_scheduler_s_rate_compiles_nothing_anew_and_a_second_process_agrees():
    # In processes of their own, for the reason that test_optimizer_steps gives.
    program = f"from {__name__} import check_a_scheduler_s_rate as check; print(check())"
    for _ in range(2):
        assert 0 < int(output_of(start_python(program))) <= 2


def test_fusion_batch_norm_with_a_smaller_last_batch():
    layer = torch.nn.BatchNorm2d(8)
    on_device, exact = copy.deepcopy(layer).to(PLACE), copy.deepcopy(layer).double()
    fused = compiled(on_device, dynamic=None, fallback=False)
    for batch in (8, 5, 3):
        x = torch.randn(batch, 8, 4, 4)
        runs = [(fused, on_device, x.to(PLACE)), (layer, layer, x), (exact, exact, x.double())]
        results = [[*with_gradients(run)(x), *model.buffers()] for run, model, x in runs]
        for triple in zip(*results, strict=True):
            assert_matches(*triple)
    assert len(kfuse.torch.reports()) == 4


def test_floats_made_from_sizes():
    def fn(x, targets):
        smoothed = F.cross_entropy(x, targets, label_smoothing=0.1)
        return x.exp() / math.sqrt(x.size(0)), x.var(1), smoothed, x * (x.size(0) / x.size(1))

    fused = compiled(fn, dynamic=True, fallback=False)
    for rows, classes in ((4, 7), (9, 5)):
        targets = torch.randint(classes, (rows,))
        assert_gradients_like_the_cpu(fn, randn(rows, classes), targets, fused=fused)
    assert len(kfuse.torch.reports()) == 2


@pytest.mark.parametrize(
    "formula",
    [
        lambda n: (n * 25214903917 + 11) % 1000003,
        lambda n: n**3 // 10**15,
        lambda n: min(n * n * n, 1 << 40),
        lambda n: (n * n * 2**20 > 2**63) + 1,
    ],
    ids=["remainder", "quotient", "minimum", "comparison"],
)
def test_python_integer_does_not_wrap(formula):
    def fn(x, n):
        return x + formula(n)

    fused, x = compiled(fn, dynamic=True), torch.zeros(2, dtype=torch.int64, device=PLACE)
    for n in (5, 1234567890, 7):
        assert fused(x, n).tolist() == [formula(n)] * 2
    assert left_to_pytorch() == []


def test_an_integer_made_from_a_size_does_not_wrap():
    def fn(x):
        return x + x.size(0) ** 7 % 1001, x.new_ones(x.size(0) ** 7 % 5 + 2)

    fused = compiled(fn, dynamic=True)
    for size in (4, 999):
        assert_like_eager(fn, randn(size), fused=fused)


def test_an_integer_past_64_bits_is_pytorch_s_to_refuse():
    fused, x = compiled(lambda x, n: x * (n * n), dynamic=True), randn(2)
    assert torch.equal(fused(x, 3), x * 9)
    with (
        pytest.warns(RuntimeWarning, match="refuses the arguments"),
        pytest.raises(Exception, match=r"(?i)overflow|int"),
    ):
        fused(x, 2**40)
