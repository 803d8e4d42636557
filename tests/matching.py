"""What it means for a result to match a framework's."""

import numpy as np
import torch

# Allowed beyond twice the framework's error, in units in the last place of the largest output.
SLACK_ULPS = 4

_EPSILON = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}
_SUBNORMAL = {"bfloat16": 2.0**-133, "float16": 2.0**-24, "float32": 2.0**-149, "float64": 5e-324}


def assert_matches(actual, reference, truth):
    """Checks kfuse's `actual` against the framework's `reference` and the float64 `truth`.

    Each is a torch tensor or a numpy array. Integers are exact, and NaN and the infinities stand
    where the framework has them. Elsewhere the largest error is at most twice the framework's own,
    plus a few units in the last place of the largest output.
    """
    dtype = _dtype_name(reference)
    assert _dtype_name(actual) == dtype, f"the dtype is {_dtype_name(actual)}, not {dtype}"
    shape, expected_shape = tuple(actual.shape), tuple(reference.shape)
    assert shape == expected_shape, f"the shape is {shape}, not {expected_shape}"
    if dtype not in _EPSILON:
        np.testing.assert_array_equal(_to_numpy(actual), _to_numpy(reference))
        return

    # On the result's own device: a benchmark's tensors would take the host many seconds.
    place = actual.device if isinstance(actual, torch.Tensor) else "cpu"
    actual, reference, truth = (_to_float64(x, place) for x in (actual, reference, truth))
    finite = reference.isfinite() & actual.isfinite()
    np.testing.assert_array_equal(
        _to_numpy(actual[~finite]), _to_numpy(reference[~finite]), "NaN or infinities differ"
    )
    truth = truth.where(truth.isfinite(), reference)[finite]
    error, own_error = _largest(actual[finite] - truth), _largest(reference[finite] - truth)
    ulp = max(_largest(truth) * _EPSILON[dtype], _SUBNORMAL[dtype])
    assert error <= 2 * own_error + SLACK_ULPS * ulp, (
        f"the error is {error:.3g}, the framework's {own_error:.3g}, and one ulp {ulp:.3g}"
    )


def _dtype_name(values):
    return str(values.dtype).removeprefix("torch.")


def _to_numpy(values):
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _to_float64(values, place):
    if not isinstance(values, torch.Tensor):
        values = torch.from_numpy(np.array(values, np.float64))
    return values.detach().to(place, torch.float64)


def _largest(values):
    return values.abs().max().item() if values.numel() else 0.0
