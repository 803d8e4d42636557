"""An op that PyTorch runs gets its operands as traced, and autograd sees their changes."""

import pytest
import torch
import torch.nn.functional as F

import kfuse.torch
from kfuse import _plan
from tests.torch.harness import (
    assert_gradients_like_the_cpu,
    assert_like_eager,
    compiled,
    randn,
)

pytestmark = pytest.mark.cuda_path

seen = []


@torch.library.custom_op("operands::look", mutates_args=())
def look(x: torch.Tensor) -> torch.Tensor:
    """Notes the operand's layout, and gives the start of its storage."""
    seen.append((x.shape, x.stride(), x.storage_offset(), x.untyped_storage().nbytes()))
    return x.as_strided((4,), (1,), 0).clone()


look.register_fake(lambda x: x.new_empty(4))


@torch.library.custom_op("operands::identify", mutates_args=())
def identify(x: torch.Tensor) -> torch.Tensor:
    return x.new_tensor([x._version, x.data_ptr() % 16])


identify.register_fake(lambda x: x.new_empty(2))


@torch.library.custom_op("operands::copy_into", mutates_args=("target",))
def copy_into(source: torch.Tensor, target: torch.Tensor) -> None:
    target.copy_(source)


def workspace_bytes():
    plan = kfuse.Client().fetch(kfuse.torch.reports()[-1].summary["key"])
    description = _plan.describe(plan)
    return int(description["sizes"][description["workspace_bytes"]]["constant"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_fusion_attention_mask_keeps_its_padding(dtype, dynamic):
    def fn(q, mask):
        return F.scaled_dot_product_attention(q * 2, q, q, mask * 2)

    fused = compiled(fn, dynamic=dynamic, fallback=False)
    for length in (17, 24, 13):
        q, mask = randn(2, 4, length, 64, dtype=dtype) / 4, randn(2, 1, length, length, dtype=dtype)
        assert_gradients_like_the_cpu(fn, q, mask, fused=fused)


@pytest.mark.parametrize("length", [64, 61])
def test_a_broadcast_mask_is_not_expanded(length):
    def fn(q, kept):
        return F.scaled_dot_product_attention(q, q, q, kept[:, None, None, :])

    q, kept = randn(2, 8, length, 8), randn(2, length) > -1
    torch.testing.assert_close(compiled(fn, fallback=False)(q, kept), fn(q, kept))
    assert workspace_bytes() <= 2 * 64 * 4


@pytest.mark.parametrize(
    "view",
    [
        lambda y: y,
        lambda y: y[1:, 2:5],
        lambda y: y.t()[::2],
        lambda y: y[2].expand(3, -1),
        lambda y: y.flatten()[1:].unfold(0, 4, 2),
        lambda y: y.view(torch.int32)[3:].view(torch.float32),
    ],
    ids=["whole", "gaps", "transposed", "expanded", "overlapping", "other dtype"],
)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_a_custom_op_sees_the_traced_view_of_the_whole_storage(view, dynamic):
    def fn(x):
        return [look(view(y)) + 1 for y in (x.sin() + 1, x.cos(), x, x.clone())]

    x = randn(7, 8)[1:]
    seen.clear()
    results, expected = compiled(fn, dynamic=dynamic)(x), fn(x)
    assert seen[:4] == seen[4:]
    torch.testing.assert_close(results, expected)


def test_a_custom_op_sees_an_input_s_version_and_address():
    fused, x = compiled(lambda x: identify(x[1:]) + 0), randn(8)
    for _ in range(2):
        assert fused(x.add_(1)).tolist() == [x._version, 4]


@pytest.mark.parametrize(
    "view",
    [lambda y: y.view(2, 6), lambda y: y[4:], lambda y: y.view(3, 4).t()[1:], lambda y: y[1::5]],
    ids=["reshaped", "tail", "transposed", "gaps"],
)
def test_custom_op_writes_through_a_view(view):
    def fn(x, given):
        first, second = x + 1, x * 3
        for target in (first, second, given):
            copy_into(view(x * 2), view(target))
        return first + second, given + 1

    assert_like_eager(fn, randn(12), randn(12))


def test_as_strided_within_a_cond():
    def fn(x):
        def branch(start):
            return lambda a, b: a.as_strided((3,), (2,), start) + b.as_strided((3,), (1,), 0)

        return torch.cond(x.sum() > 0, branch(1), branch(2), (x.sin(), x.cos()))

    fused, x = compiled(fn), randn(8).abs()
    for given in (x, -x):
        torch.testing.assert_close(fused(given), fn(given))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.sigmoid(),
        lambda x: x.softmax(-1).t(),
        lambda x: (x @ x).relu()[1:],
        lambda x: x.logcumsumexp(0),
    ],
    ids=["whole", "transposed", "a part", "external"],
)
@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "kfuse"])
def test_changing_a_saved_result_is_an_error(fn, is_compiled):
    x = randn(3, 3, requires_grad=True)
    (right,) = torch.autograd.grad((fn(x) + 5).square().sum(), x)
    y = (compiled(fn) if is_compiled else fn)(x)
    try:
        y += 5
        (found,) = torch.autograd.grad(y.square().sum(), x)
    except RuntimeError as error:
        assert "inplace" in str(error)
    else:
        # The backward graph did not need the result.
        assert is_compiled
        torch.testing.assert_close(found, right)


def test_a_saved_sigmoid_is_known_to_have_changed():
    y = compiled(lambda x: x.sigmoid())(randn(2, requires_grad=True))
    y += 5
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_a_product_takes_operands_with_gaps_and_repeats():
    def fn(x):
        return torch.bmm(x.cos()[:, :, :4], x.sin()[:1, :4].expand(3, -1, -1))

    assert_like_eager(fn, randn(3, 5, 9), fallback=False)
