"""cuDNN gets a convolution's products alone: its bias and its layout are the kernels' work."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from kfuse.torch._compiled import CompiledGraph
from tests.torch.harness import (
    assert_gradients_like_the_cpu,
    assert_like_eager,
    compiled,
    needs_gpu,
    randn,
)

aten = torch.ops.aten
pytestmark = [pytest.mark.cuda_path, needs_gpu]


@pytest.fixture(autouse=True)
def _without_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def convolutions(monkeypatch):
    """The nodes that PyTorch is left to run."""
    found = []
    compile_graph = CompiledGraph.__init__

    def note(self, name, module, *rest):
        ops = (aten.convolution.default, aten.convolution_backward.default)
        found.extend(node for node in module.graph.nodes if node.target in ops)
        compile_graph(self, name, module, *rest)

    monkeypatch.setattr(CompiledGraph, "__init__", note)
    return found


def block(convolve):
    def fn(x, first, second, bias):
        y = F.silu(F.group_norm(convolve(x, first, bias, padding=1), 2))
        return F.group_norm(convolve(y, second, bias, padding=1), 2)

    return fn


def block_arguments(space, layout):
    weights = (randn(4, 4, *[3] * len(space)).to(memory_format=layout) for _ in range(2))
    return randn(2, 4, *space).to(memory_format=layout), *weights, randn(4)


@pytest.mark.parametrize(
    ("convolve", "space", "layout", "dynamic"),
    [
        (F.conv1d, (7,), torch.contiguous_format, False),
        (F.conv2d, (5, 6), torch.contiguous_format, False),
        (F.conv2d, (5, 6), torch.channels_last, False),
        (F.conv2d, (5, 6), torch.channels_last, True),
        (F.conv2d, (1, 1), torch.channels_last, False),
        (F.conv_transpose2d, (5, 6), torch.channels_last, False),
        (F.conv3d, (2, 3, 5), torch.channels_last_3d, False),
    ],
    ids=["1d", "2d", "channels_last", "dynamic", "one_pixel", "transposed", "3d"],
)
def test_no_pass_is_left_around_a_convolution(convolutions, convolve, space, layout, dynamic):
    fn, arguments = block(convolve), block_arguments(space, layout)
    assert_like_eager(fn, *arguments, dynamic=dynamic)
    assert_gradients_like_the_cpu(fn, *arguments, dynamic=dynamic)
    assert len(convolutions) == 6
    innermost = -1 if layout == torch.contiguous_format else 1
    for node in convolutions:
        is_forward = node.target is aten.convolution.default
        assert not (node.args[2] if is_forward else node.args[-1][2])
        for operand in node.args[: 2 if is_forward else 3]:
            assert operand.meta["val"].stride(innermost) == 1


def test_a_checkpoint_repeats_the_bias_and_the_layout():
    fn = block(F.conv2d)
    fused = compiled(functools.partial(checkpoint, fn, use_reentrant=False))
    assert_gradients_like_the_cpu(fn, *block_arguments((5, 6), torch.channels_last), fused=fused)


def test_the_gradient_of_a_bias_alone_needs_no_convolution(convolutions):
    x, weight = randn(2, 4, 5, 6), randn(3, 4, 3, 3)
    fused = compiled(lambda bias: F.conv2d(x, weight, bias))
    bias = randn(3, requires_grad=True)
    fused(bias).sum().backward()
    assert bias.grad.tolist() == [2 * 3 * 4] * 3
    assert [node.target for node in convolutions] == [aten.convolution.default]


def test_a_result_keeps_its_layout_though_a_convolution_reads_it_in_another():
    def fn(x, weight, bias):
        y = x.sin()
        return y, F.conv2d(y, weight, bias)

    weight = randn(4, 4, 3, 3).to(memory_format=torch.channels_last)
    assert_like_eager(fn, randn(2, 4, 5, 6), weight, randn(4))
