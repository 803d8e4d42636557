"""Applies the rule by which results match, that of support/matches.h, to PyTorch's tensors."""

import ctypes

import torch

from kfuse import _arrays, _native


def is_comparable(x: torch.Tensor) -> bool:
    return x.layout == torch.strided and not x.is_nested and _name_of(x) in _arrays.DTYPE_NUMBERS


def mismatch(
    actual: torch.Tensor,
    reference: torch.Tensor,
    truth: torch.Tensor,
    error_bounds: torch.Tensor | None = None,
) -> str | None:
    """How `actual` breaks the rule, if it does. The words continue "it differs"."""
    given = [actual, reference, truth] + ([] if error_bounds is None else [error_bounds])
    on_host = [x.detach().cpu().resolve_neg().contiguous() for x in given]
    tensors = [*map(_borrowed, on_host), None]
    try:
        _native.call(_native.library().kfuse_torch_check_matches, *tensors[:4])
    except _native.Error as error:
        if error.code != _native.FAILED_PRECONDITION:
            raise
        return str(error)
    return None


def _borrowed(x: torch.Tensor) -> _native.Tensor:
    shape = (ctypes.c_int64 * x.dim())(*x.shape)
    return _native.Tensor(x.data_ptr(), _arrays.DTYPE_NUMBERS[_name_of(x)], x.dim(), shape)


def _name_of(x: torch.Tensor) -> str:
    return str(x.dtype).removeprefix("torch.")
