"""Holds a result to a framework's, by the rule of support/matches.h."""

from typing import Any

import numpy as np
import torch

from kfuse.torch._matching import mismatch

_FLOATS = ("bfloat16", "float16", "float32", "float64")


def assert_matches(actual: Any, reference: Any, truth: Any, error_bounds: Any = None) -> None:
    """Checks kfuse's `actual` against the framework's `reference` and the float64 `truth`.

    Each is a torch tensor or a numpy array. A test asks more than the rule does: NaN and the
    infinities stand where the framework has them, and complex numbers and 8-bit floats are exact.
    """
    dtype = _dtype_name(reference)
    assert _dtype_name(actual) == dtype, f"the dtype is {_dtype_name(actual)}, not {dtype}"
    shape, expected_shape = tuple(actual.shape), tuple(reference.shape)
    assert shape == expected_shape, f"the shape is {shape}, not {expected_shape}"
    if dtype not in _FLOATS:
        np.testing.assert_array_equal(_to_numpy(actual), _to_numpy(reference))
        return

    actual, reference = _to_torch(actual, dtype), _to_torch(reference, dtype)
    special = ~(reference.isfinite() & actual.isfinite())
    np.testing.assert_array_equal(
        _to_numpy(actual[special].double()),
        _to_numpy(reference[special].double()),
        "NaN or infinities differ",
    )
    difference = mismatch(actual, reference, _to_torch(truth, "float64"), error_bounds)
    assert difference is None, f"the result differs {difference}"


def _dtype_name(values: Any) -> str:
    return str(values.dtype).removeprefix("torch.")


def _to_numpy(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    is_8_bit_float = values.is_floating_point() and values.itemsize == 1
    return (values.float() if is_8_bit_float else values).numpy(force=True)


def _to_torch(values: Any, dtype: str) -> torch.Tensor:
    given = (
        values
        if isinstance(values, torch.Tensor)
        else torch.from_numpy(np.array(values, np.float64))
    )
    return given.detach().to("cpu", getattr(torch, dtype))
