"""The ops that PyTorch's own decompositions break into ones that kfuse compiles.

An op is listed only if all its parts fuse. One that would break into matrix products is better
left whole to PyTorch. Random draws are in _random.py.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch._refs
from torch._decomp import get_decompositions

from kfuse.torch._bounds import bound_decompositions
from kfuse.torch._cuda_ops import cuda_decompositions
from kfuse.torch._foreach import foreach_decompositions

aten = torch.ops.aten

_ACTIVATIONS = """
    _prelu_kernel _prelu_kernel_backward celu elu elu_backward gelu_backward glu glu_backward
    hardshrink hardsigmoid hardsigmoid_backward hardswish hardswish_backward hardtanh leaky_relu
    leaky_relu_backward log_sigmoid_backward log_sigmoid_forward logit mish mish_backward
    native_dropout_backward sigmoid_backward silu silu_backward softplus softplus_backward
    softshrink tanh_backward
"""
_NORMS = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _fused_rms_norm _fused_rms_norm_backward _log_softmax_backward_data _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _safe_softmax
    _softmax_backward_data _weight_norm_interface batch_norm_backward cudnn_batch_norm
    cudnn_batch_norm_backward native_batch_norm native_batch_norm_backward native_group_norm
    native_group_norm_backward native_layer_norm native_layer_norm_backward
"""
_LOSSES = """
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss
    huber_loss_backward mse_loss mse_loss_backward multi_margin_loss
    multilabel_margin_loss_forward smooth_l1_loss smooth_l1_loss_backward soft_margin_loss
    soft_margin_loss_backward
"""
_ARITHMETIC = """
    addcdiv addcmul addr aminmax count_nonzero deg2rad dist frac heaviside isneginf isposinf lerp
    linalg_cross linalg_vector_norm logaddexp logaddexp2 logsumexp masked_fill mvlgamma nan_to_num
    nansum norm rad2deg renorm rsub sinc special_entr special_xlog1py trace xlogy
"""
_SHAPES = """
    _chunk_cat _unsafe_masked_index _unsafe_masked_index_put_accumulate affine_grid_generator arange
    block_diag channel_shuffle col2im diag_embed diagonal_backward eye grid_sampler_2d im2col
    linspace logspace pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d
    reflection_pad3d replication_pad1d replication_pad2d replication_pad3d rot90 select_backward
    slice_backward stack tril triu unfold_backward unsafe_split unsafe_split_with_sizes
"""
_COPIES_OF_VIEWS = """
    alias_copy diagonal_copy expand_copy narrow_copy permute_copy split_with_sizes_copy squeeze_copy
    t_copy transpose_copy unbind_copy unfold_copy unsqueeze_copy view_copy
"""


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    names = (_ACTIVATIONS + _NORMS + _LOSSES + _ARITHMETIC + _SHAPES + _COPIES_OF_VIEWS).split()
    # A release of PyTorch may lack some of them.
    ops = [getattr(aten, name) for name in names if hasattr(aten, name)]
    table: dict[Any, Any] = {
        **get_decompositions(ops),
        **bound_decompositions(),
        **cuda_decompositions(),
        **foreach_decompositions(),
        aten._efficientzerotensor.default: torch.zeros,
        aten._weight_norm_interface_backward.default: aten._weight_norm_differentiable_backward,
    }
    group_norm = aten.native_group_norm.default
    table[group_norm] = functools.partial(_centred_group_norm, table[group_norm])
    return {op: _or_whole(parts) for op, parts in table.items()}


def _or_whole(parts: Callable[..., Any]) -> Callable[..., Any]:
    """An op whose decomposition cannot take its arguments stays whole, and so runs in PyTorch."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        try:
            return parts(*args, **kwargs)
        except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError):
            return NotImplemented

    return decompose


def _centred_group_norm(
    parts: Callable[..., Any], x: torch.Tensor, weight: Any, bias: Any, *rest: Any
) -> Any:
    """On the CPU, PyTorch's parts fold the mean into the bias, and equal values then miss 0."""
    if weight is None or not x.is_cpu:
        return parts(x, weight, bias, *rest)
    y, *statistics = parts(x.to(torch.promote_types(x.dtype, torch.float32)), None, None, *rest)
    by_channel = (-1, *[1] * (x.dim() - 2))
    y = y * weight.view(by_channel)
    y = y if bias is None else y + bias.view(by_channel)
    return aten.copy.default(x, y), *(each.to(x.dtype) for each in statistics)
