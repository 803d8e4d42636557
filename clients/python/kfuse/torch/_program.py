"""A loaded plan in the native runtime, which calls ATen and PyTorch's allocator by itself."""

import ctypes
import functools
import json
import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from ctypes import c_char_p, c_void_p, py_object
from typing import Any

import torch
from torch._ops import OpOverload

from kfuse import _native
from kfuse._native import library
from kfuse._plan import Executable
from kfuse.torch import _ops
from kfuse.torch._attributes import Message, constant_attribute

# The names that the runtime has for the types of a schema, by their kinds.
_TYPES = {
    "BoolType": "bool",
    "DeviceObjType": "enum",
    "FloatType": "float",
    "IntType": "int",
    "LayoutType": "enum",
    "MemoryFormatType": "enum",
    "NumberType": "Scalar",
    "ScalarTypeType": "dtype",
    "SymIntType": "int",
    "TensorType": "Tensor",
}


@functools.cache
def _libtorch(part: str = "cpu") -> ctypes.CDLL:
    """PyTorch has loaded it already, so its name is enough."""
    return ctypes.CDLL(f"libtorch_{part}.so", os.RTLD_NOLOAD)


@functools.cache
def _start() -> Any:
    """Gives kfuse_torch_run, which is entered with the interpreter's lock."""
    try:
        convert = torch._C._aoti
        bridge = (
            convert.unsafe_alloc_void_ptrs_from_tensors,
            convert.alloc_tensors_by_stealing_from_void_ptrs,
        )
    except AttributeError as error:
        raise _native.Error(f"this PyTorch is too new: {error}", _native.UNIMPLEMENTED) from error
    cuda = _libtorch("cuda")._handle if torch.version.cuda else None
    _native.call(library().kfuse_torch_start, _libtorch()._handle, cuda, None, *bridge)
    signature = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p, *[py_object] * 3)
    return signature(("kfuse_torch_run", library()))


class Program:
    """`inputs` has each input's place among a call's values, and whether the call may drop it.

    The runtime calls the `native` ops itself, wherever it can pass their arguments.
    """

    def __init__(
        self,
        executable: Executable,
        place: torch.device,
        inputs: Iterable[tuple[int, bool]],
        native: Iterable[OpOverload],
        objects: Mapping[str, object],
    ) -> None:
        run = _start()
        signatures = {str(op): _signature_of(op) for op in native}
        bits = {label: _bits_of(x) for label, x in objects.items()}
        interface = {
            "gpu": place.index if place.type == "cuda" else -1,
            "inputs": [{"position": k, "is_dropped": is_dropped} for k, is_dropped in inputs],
            "signatures": {name: x for name, x in signatures.items() if x is not None},
            "enumerators": {label: x for label, x in bits.items() if x is not None},
        }
        self._handle = _native.call_for_handle(
            library().kfuse_torch_program_create,
            executable.plan._handle,
            executable.handle,
            json.dumps(interface).encode(),
        )
        _native.destroy_with(self, library().kfuse_torch_program_destroy, self._handle)
        # Takes the packed symbols, the stream and a Caller's objects (clients/torch/program.h).
        # Gives the list of the outputs, or an error's handle.
        self.run = functools.partial(run, self._handle)

    def outline(self, symbols: Sequence[int]) -> Message:
        packed = struct.pack(f"{len(symbols)}q", *symbols)
        return _native.call_for_json(library().kfuse_torch_outline, self._handle, packed)

    def outline_of_step(self, step: int) -> Message:
        outline = _native.call_for_json(library().kfuse_torch_outline_step, self._handle, step)
        return {**outline, **_native.parse_json(outline["message"])}


@functools.cache
def _signature_of(op: OpOverload) -> Message | None:
    """Returns None for an op that gives a view, a list or nothing."""
    schema = op._schema
    results = [_type_name(result.real_type) for result in schema.returns]
    if op.is_view or not results or set(results) - {"Tensor", "int"}:
        return None
    parameters = []
    for argument in schema.arguments:
        parameters.append({"name": argument.name, "type": _type_name(argument.real_type)})
        default = constant_attribute(argument.default_value)
        if argument.has_default_value() and default is not None:
            parameters[-1]["default"] = default  # type: ignore[assignment]
    return {
        "name": schema.name,
        "overload": schema.overload_name,
        "parameters": parameters,
        "gives_tensor": [result == "Tensor" for result in results],
        "takes_opaque_values": _ops.is_library_op(str(op)),
    }


def _type_name(declared: Any) -> str:
    if suffix := {"OptionalType": "?", "ListType": "[]"}.get(declared.kind()):
        return _type_name(declared.getElementType()) + suffix
    return _TYPES.get(declared.kind(), "other")


def _bits_of(x: object) -> int | None:
    """The bits of `x`, as a StableIValue holds them."""

    def number(kind: str, name: object) -> int | None:
        get = getattr(_libtorch(), f"aoti_torch_{kind}_{str(name).removeprefix('torch.')}", None)
        return get and int(get())

    if isinstance(x, torch.device) and (kind := number("device_type", x.type)) is not None:
        return kind << 32 | (-1 if x.index is None else x.index) % 2**32
    if isinstance(x, torch.layout | torch.memory_format):
        return number(type(x).__name__, x)
    return None
