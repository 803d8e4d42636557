"""The ops that PyTorch's own decompositions break into ones that kfuse compiles.

An op is listed only if all its parts fuse. One that would break into matrix products is better
left whole to PyTorch. Random draws are in _random.py.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._refs
from torch._decomp import get_decompositions
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from kfuse.torch._foreach import foreach_decompositions

aten = torch.ops.aten

_ACTIVATIONS = """
    _prelu_kernel _prelu_kernel_backward celu elu elu_backward gelu_backward glu glu_backward
    hardshrink hardsigmoid hardsigmoid_backward hardswish hardswish_backward hardtanh
    hardtanh_backward leaky_relu leaky_relu_backward log_sigmoid_backward log_sigmoid_forward
    logit logit_backward mish mish_backward native_dropout_backward sigmoid_backward silu
    silu_backward softplus softplus_backward softshrink tanh_backward threshold threshold_backward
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
    _chunk_cat _unsafe_masked_index _unsafe_masked_index_put_accumulate arange block_diag
    channel_shuffle col2im diag_embed diagonal_backward eye grid_sampler_2d im2col linspace logspace
    pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d rot90 select_backward slice_backward stack
    tril triu unfold_backward unsafe_split unsafe_split_with_sizes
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
    return {
        **get_decompositions(ops),
        **foreach_decompositions(),
        aten._efficientzerotensor.default: torch.zeros,
        aten.as_strided.default: _as_strided_as_view,
        aten.hardshrink_backward.default: _shrink_backward,
        aten.softshrink_backward.default: _shrink_backward,
    }


def _shrink_backward(gradient: torch.Tensor, x: torch.Tensor, threshold: float) -> torch.Tensor:
    return gradient.masked_fill((x >= -threshold) & (x <= threshold), 0)


def _as_strided_as_view(
    x: torch.Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Any:
    """PyTorch's decompositions also write a plain reshape of a contiguous tensor as as_strided."""
    is_reshape = (
        storage_offset is None
        and _is_row_major(x.shape, x.stride())
        and _is_row_major(size, stride)
        and statically_known_true(sym_eq(x.numel(), math.prod(size)))
    )
    return x.view(size) if is_reshape else NotImplemented


def _is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    expected = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return statically_known_true(sym_eq(list(strides), expected))
