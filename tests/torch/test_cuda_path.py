"""Programs that PyTorch traces otherwise for CUDA tensors, or that only a whole model has."""

import copy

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
    needs_gpu,
    output_of,
    randn,
    start_python,
    with_gradients,
)

pytestmark = pytest.mark.cuda_path


@pytest.mark.parametrize("shift", [0, 1])
def test_fusion_loss_over_changing_sizes(shift):
    def fn(x, y):
        x, y = x[:, : x.size(1) - shift].contiguous(), y[:, shift:].contiguous()
        return F.cross_entropy(x.view(-1, 96), y.view(-1))

    fused = compiled(fn, dynamic=None, fallback=False)
    for batch, length in ((2, 8), (3, 11), (5, 4)):
        targets = torch.randint(96, (batch, length))
        assert_gradients_like_the_cpu(fn, randn(batch, length, 96), targets, fused=fused)
    assert len(kfuse.torch.reports()) == 4


def test_sizes_whose_products_alone_agree_are_still_right():
    def fn(x, y):
        return x.view(-1) * y.view(-1)

    fused = compiled(fn, dynamic=None)
    for left, right in [((2, 3), (2, 3)), ((4, 5), (4, 5)), ((2, 12), (6, 4)), ((3, 7), (3, 7))]:
        assert_like_eager(fn, randn(*left), randn(*right), fused=fused)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_fusion_global_pool_of_channels_last(dynamic):
    def fn(x):
        pooled = F.adaptive_avg_pool2d(x.relu(), 1)
        return pooled.flatten(1) + 1, x * pooled.sigmoid(), pooled

    x = randn(2, 8, 4, 5).to(memory_format=torch.channels_last)
    fused = compiled(fn, dynamic=dynamic, fallback=False)
    assert_gradients_like_the_cpu(fn, x, fused=fused)
    assert fused(x)[2].stride() == fn(x)[2].stride()


def test_as_strided_that_only_reshapes_is_compiled():
    def fn(x):
        y = (x * 2).t()
        scattered = torch.as_strided_scatter(y, x.view(2, 6).t(), (6, 2), (1, 6))
        return y.as_strided((2, 1, 6), (1, 7, 2)) + 1, scattered

    assert_like_eager(fn, randn(3, 4), fallback=False)


def test_fusion_nested_region():
    inner = torch.compiler.nested_compile_region(lambda x: x + F.silu(x * torch.tensor(2.0)))
    outer = torch.compiler.nested_compile_region(lambda x, w: (inner(x) * w, inner(w)))

    def fn(x, w):
        y, v = outer(x, w)
        return outer(y, v)[0].sum(0)

    assert_gradients_like_the_cpu(fn, randn(4, 16), randn(4, 16), fallback=False)


def test_a_spatial_transformer():
    def fn(x, theta):
        grid = F.affine_grid(theta, (2, 3, 4, 5), align_corners=True)
        return F.grid_sample(x, grid, align_corners=True)

    x, theta = randn(2, 3, 6, 7), randn(2, 2, 3) / 2
    found = compiled(fn, fallback=False)(x, theta)
    torch.testing.assert_close(found.cpu(), fn(x.cpu(), theta.cpu()))
    found, expected = (
        with_gradients(compiled(fn))(x, theta),
        with_gradients(fn)(x.cpu(), theta.cpu()),
    )
    torch.testing.assert_close(found, expected, check_device=False, rtol=1e-4, atol=1e-4)
    assert not any("cudnn" in op for op in left_to_pytorch())


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LSTMCell(6, 4),
        lambda: torch.nn.GRUCell(6, 4),
        lambda: torch.nn.GRUCell(6, 4, bias=False),
        lambda: torch.nn.RMSNorm(6),
        lambda: torch.nn.BatchNorm1d(6),
        lambda: torch.nn.BatchNorm1d(6).eval(),
        lambda: torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(6, 4)),
    ],
    ids=[
        "lstm",
        "gru",
        "gru without bias",
        "rms",
        "batch norm",
        "frozen batch norm",
        "weight norm",
    ],
)
def test_layers_that_have_ops_of_their_own_on_cuda(make):
    def results(model, x, wrap=lambda fn: fn):
        def twice(x, weights):
            first = torch.func.functional_call(model, weights, (x,))
            is_cell = isinstance(model, torch.nn.RNNCellBase)
            return torch.func.functional_call(model, weights, (x, first)) if is_cell else first

        return with_gradients(wrap(twice))(x, dict(model.named_parameters()))

    model, x = make(), torch.randn(5, 6)
    on_device = copy.deepcopy(model).to(PLACE)
    actual = results(on_device, x.to(PLACE), lambda fn: compiled(fn, fallback=False))
    truth = results(copy.deepcopy(model).double(), x.double())
    for triple in zip(actual, results(model, x), truth, strict=True):
        assert_matches(*triple)


@needs_gpu
@pytest.mark.parametrize("access", ["x[ids] * 2", "x.index_add(0, ids, x[:2])"])
def test_a_bad_index_fails_the_next_synchronisation(access):
    # In a process of its own, whose context it spoils.
    program = f"""
        import torch
        from tests.torch.harness import compiled, randn
        fused, x = compiled(lambda x, ids: {access}, fallback=False), randn(4)
        good, bad = torch.tensor([[0, 3], [0, 4]], device="cuda").unbind()
        fused(x, good)
        torch.cuda.synchronize()
        fused(x, bad.clone())
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            print(error)
    """
    assert "device-side assert triggered" in output_of(start_python(program))
