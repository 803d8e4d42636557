"""NumPy's arrays as the C API's tensors, and back."""

import ctypes
import importlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kfuse import _native

# By kfuse.v1.DType's numbers.
_DTYPES = {
    1: "bool",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "uint8",
    7: "uint16",
    8: "uint32",
    9: "uint64",
    10: "float16",
    11: "bfloat16",
    12: "float32",
    13: "float64",
    15: "float8_e4m3fn",
    16: "float8_e5m2",
}
_NOT_NUMPYS = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
DTYPE_NUMBERS = {name: number for number, name in _DTYPES.items()}


def row_major(name: str, values: ArrayLike) -> NDArray[Any]:
    """The values of the input `name` in C order and the host's byte order, copied if need be."""
    array = np.asarray(values)
    if array.dtype.name not in DTYPE_NUMBERS:
        raise TypeError(f"input {name!r} is an array of {array.dtype}, which kfuse does not have")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def tensor_of(array: NDArray[Any]) -> _native.Tensor:
    """Borrows the elements of a row-major array."""
    shape = (ctypes.c_int64 * array.ndim)(*array.shape)
    return _native.Tensor(array.ctypes.data, DTYPE_NUMBERS[array.dtype.name], array.ndim, shape)


def array_of(tensor: _native.Tensor) -> NDArray[Any]:
    """A copy of a row-major tensor."""
    name = _DTYPES[tensor.dtype]
    dtype = getattr(importlib.import_module("ml_dtypes"), name) if name in _NOT_NUMPYS else name
    array = np.empty(tensor.shape[: tensor.rank], dtype)
    ctypes.memmove(array.ctypes.data, tensor.address, array.nbytes)
    return array
