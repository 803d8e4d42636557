"""The ops that compare a 16-bit float with a number, as each device's own kernel does.

Some kernels round the number to the tensor's dtype, and some widen the tensor. At the bound itself
the two give different results, and PyTorch's decompositions do not follow the kernels there.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def bound_decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        aten.hardshrink_backward.default: _shrink_backward,
        aten.hardtanh_backward.default: _hardtanh_backward,
        aten.logit_backward.default: _logit_backward,
        aten.softshrink_backward.default: _shrink_backward,
        aten.threshold.default: _threshold,
        aten.threshold_backward.default: _threshold_backward,
    }


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def _widened_on_the_cpu(x: Tensor) -> Tensor:
    return _widened(x) if x.is_cpu else x


def _hardtanh_backward(gradient: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    x = _widened(x)
    return torch.where((x <= low) | (x >= high), 0, gradient)


def _threshold(x: Tensor, threshold: float, value: float) -> Tensor:
    if not x.is_floating_point():
        threshold, value = int(threshold), int(value)
    return torch.where(_widened_on_the_cpu(x) <= threshold, value, x)


def _threshold_backward(gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    # A ReLU's bound is exact in every dtype.
    compared = x if threshold == 0 else _widened_on_the_cpu(x)
    return torch.where(compared <= threshold, 0, gradient)


def _shrink_backward(gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    return gradient.masked_fill((x >= -threshold) & (x <= threshold), 0)


def _logit_backward(gradient: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    wide = _widened(x)
    slope = _widened(gradient) / (wide * (1 - wide))
    if eps is None or eps < 0:
        return torch.where((x < 0) | (x > 1), torch.nan, slope).to(x.dtype)
    compared = x if x.is_cpu else wide
    low = compared.new_full((), eps)
    return torch.where((compared < low) | (compared > 1 - low), 0, slope).to(x.dtype)
