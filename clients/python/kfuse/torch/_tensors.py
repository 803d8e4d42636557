"""The device that plans run on, and the ways of laying tensors out on it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

Axes = tuple[int, ...]

# What a plan assumes of an address, unless it is told otherwise.
ALIGNMENT = 16

# Takes a shape, strides and an offset from the tensor's start. Autograd does not see the view.
# TorchInductor's generated code calls it, since it skips the dispatcher.
reinterpret: Callable[[torch.Tensor, Axes, Axes, int], torch.Tensor] = (
    torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]
)


@dataclass(frozen=True)
class Device:
    # The device's name in the C API.
    name: str
    # Where its tensors lie.
    place: torch.device
    current_stream: Callable[[], int]


def device_at(place: torch.device) -> Device:
    """The GPU at `place`, or for the CPU, the simulator."""
    if place.type == "cpu":
        return Device("sim", place, lambda: 0)
    stream = functools.partial(torch._C._cuda_getCurrentRawStream, place.index)
    return Device(f"cuda:{place.index}", place, stream)


def same_places(shape: Axes, a: Axes, b: Axes) -> bool:
    """Whether two sets of strides put each element in the same place."""
    return 0 in shape or all(n == 1 or s == t for n, s, t in zip(shape, a, b, strict=True))


def copy_with_strides(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    # PyTorch refuses to write to an axis of stride 0, whose elements are all the same.
    once = tuple(slice(None if stride else 1) for stride in strides)
    copy[once].copy_(tensor.detach()[once])
    return copy


def with_layout(tensor: torch.Tensor, shape: Axes, strides: Axes) -> torch.Tensor:
    """The tensor with these strides: itself, a view, or else a copy."""
    if tensor.shape != shape:
        raise RuntimeError(f"a tensor of shape {tuple(tensor.shape)} was traced as {shape}")
    if tensor.stride() == strides:
        return tensor
    if same_places(shape, tensor.stride(), strides):
        return reinterpret(tensor, shape, strides, 0)
    return copy_with_strides(tensor, strides)


def on_own_storage(x: torch.Tensor) -> torch.Tensor:
    """The same memory, as a tensor whose storage starts and ends where it does."""
    if not x.numel():
        return x
    start = x.storage_offset() * x.itemsize
    storage = x.untyped_storage()[start : start + bytes_spanned(x)]
    return x.new_empty(0).set_(storage, 0, x.shape, x.stride())


def bytes_spanned(x: torch.Tensor) -> int:
    """The bytes from the first element of a tensor that has any to just past its last."""
    return x.nbytes if x.is_contiguous() else _span(x.shape, x.stride()) * x.itemsize


def _span(shape: Axes, strides: Axes) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
