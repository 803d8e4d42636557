"""Runs a plan's external steps in PyTorch, and gives it memory, when the runtime calls back."""

import ctypes
from collections.abc import Container, Generator, Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from kfuse import _native
from kfuse.torch import _mutation, _tensors
from kfuse.torch._attributes import DTYPES_BY_NAME, Given, Message
from kfuse.torch._buffers import Buffers
from kfuse.torch._tensors import ALIGNMENT, Axes, Device
from kfuse.torch._translation import Translation

# Both callbacks resume a generator, which is their context. A function would not do: Python raises
# a pending KeyboardInterrupt as it enters one, before any `try`, and ctypes would discard it.
_PERFORM = _native.Perform(GeneratorType.send)
_ALLOCATE = _native.Allocate(GeneratorType.send)
# As a status and as an address, it ends the run.
_FAILED = -1


@dataclass(frozen=True, slots=True)
class _Slot:
    """An operand or a result of a step."""

    buffer: int
    storage: str
    # None if it is opaque.
    dtype: torch.dtype | None
    # Positions in the plan's sizes.
    shape: list[int]
    strides: list[int]

    def layout(self, sizes: Sequence[int]) -> tuple[Axes, Axes]:
        return tuple([sizes[k] for k in self.shape]), tuple([sizes[k] for k in self.strides])


class Step:
    """An external step of a plan's description. It may change the `updated` inputs in place."""

    def __init__(
        self,
        step: Message,
        buffers: Sequence[Message],
        translation: Translation,
        updated: Container[int],
    ) -> None:
        def slot(buffer: int, window: Message) -> _Slot:
            dtype = DTYPES_BY_NAME.get(buffers[buffer]["dtype"])
            storage = buffers[buffer]["storage"]
            return _Slot(buffer, storage, dtype, window["shape"], window["strides"])

        external = step["external"]
        self.name: str = external["op"]
        self.op = translation.ops[self.name]
        self.operands = [slot(window["buffer"], window) for window in external["operands"]]
        self.results = [slot(buffer, buffers[buffer]) for buffer in external["results"]]
        self.releases = frozenset(step["releases"])
        self.decoders = [
            (name, translation.attributes.decoder(attribute))
            for name, attribute in external["attributes"].items()
        ]
        # By position among the tensors that a custom op changes: those that this step uses last.
        self.expiring: dict[int, _Slot] = {}
        if self.op.run is _mutation.run:
            attributes, ending = external["attributes"], (*step["frees"], *step["releases"])
            for k, item in enumerate(attributes[_mutation.CHANGED]["list"]["items"]):
                for operand in (self.operands[j] for j in _inputs_in(item)):
                    naming = [self.operands[j].buffer for j in _inputs_in(attributes)]
                    is_ours = operand.storage != "INPUT" or operand.buffer in updated
                    if (
                        is_ours
                        and operand.dtype
                        and operand.buffer in ending
                        and naming.count(operand.buffer) == 1
                    ):
                        self.expiring[k] = operand


def _inputs_in(attributes: Message) -> list[int]:
    leaves = pytree.tree_leaves(attributes, lambda x: isinstance(x, dict) and set(x) == {"input"})
    return [leaf["input"] for leaf in leaves if isinstance(leaf, dict)]


class Run:
    """PyTorch's side of one run of a plan."""

    def __init__(
        self, steps: dict[int, Step], device: Device, given: Given, buffers: Buffers
    ) -> None:
        self._steps = steps
        self._device = device
        self._given = given
        self._sizes = given.plan_sizes
        self._buffers = buffers
        self._held = buffers.held
        self._overlapping: set[int] | None = None
        # The buffers of the inputs that custom ops have changed in place.
        self.changed: list[int] = []
        # What a step raised. It cannot pass through the runtime.
        self.exception: BaseException | None = None

    def framework(self) -> _native.Framework:
        server = self._serve()
        next(server)
        size = ctypes.sizeof(_native.Framework)
        return _native.Framework(size, server, _PERFORM, None, _ALLOCATE)

    def _serve(self) -> Generator[int, Any, None]:
        """Is sent each call to perform and each buffer to allocate."""
        try:
            answer = 0
            while True:
                request = yield answer
                if isinstance(request, int):
                    answer = self._buffers.allocate(request)
                else:
                    self._perform(request.contents)
                    answer = 0
        except GeneratorExit:
            return
        except BaseException as exception:
            self.exception = exception
        while True:
            yield _FAILED

    def _perform(self, call: _native.ExternalCall) -> None:
        self._buffers.begin_step(call.step)
        step = self._steps[call.step]
        in_place = self._choose_in_place(step) if step.expiring else {}
        operands, lent = [], set()
        for position, slot in enumerate(step.operands):
            if slot.dtype is None:
                operands.append(self._held[slot.buffer])
                continue
            window = self._window(step, slot, slot.dtype, call.operands[position].address)
            operands.append(_tensors.on_own_storage(window) if step.op.reads_storage else window)
            if not in_place or slot not in in_place.values():
                lent.add(window.untyped_storage().data_ptr())
                if step.op.reads_storage:
                    lent.add(operands[-1].untyped_storage().data_ptr())
        # Unlike those of the binding, the run's sizes hold the bits of this call's scalars.
        given = self._given
        given.operands, given.plan_sizes = operands, call.sizes
        arguments = {name: decode(given) for name, decode in step.decoders}
        given.operands = ()
        returned = (
            step.op.run(**arguments, in_place=in_place) if in_place else step.op.run(**arguments)
        )
        for position, (slot, result) in enumerate(_pair(step.results, returned)):
            if slot.dtype is None:
                self._held[slot.buffer] = _unshared(result, lent)
            else:
                tensor = self._held[slot.buffer] = self._result(
                    step, slot, slot.dtype, result, lent
                )
                call.results[position].address = tensor.data_ptr()

    def _choose_in_place(self, step: Step) -> dict[int, _Slot]:
        """An input is changed in place only if no other argument would show it."""
        chosen = {}
        for position, slot in step.expiring.items():
            if slot.storage == "INPUT":
                if self._overlapping is None:
                    self._overlapping = _mutation.overlapping(self._given.arguments)
                if self._held[slot.buffer].data_ptr() in self._overlapping:
                    continue
                self.changed.append(slot.buffer)
            chosen[position] = slot
        return chosen

    def _window(self, step: Step, slot: _Slot, dtype: torch.dtype, address: int) -> torch.Tensor:
        shape, strides = slot.layout(self._sizes)
        if 0 in shape:
            return self._device.empty(shape, strides, dtype)
        if slot.storage == "CONSTANT":
            tensor = _tensors.at_address(address, self._device.place, dtype, shape, strides)
        else:
            base = self._held.get(slot.buffer)
            if base is None:
                base = self._buffers.workspace.view(dtype)
            offset = (address - base.data_ptr()) // dtype.itemsize
            tensor = _tensors.reinterpret(base, shape, strides, offset)
        # A collective may still be reading when the plan puts the memory to another use. And the
        # window may stand for a copy, which the op counts on being aligned.
        if step.op.is_collective or address % ALIGNMENT:
            return _tensors.copy_with_strides(tensor, strides)
        return tensor

    def _result(
        self, step: Step, slot: _Slot, dtype: torch.dtype, result: Any, lent: set[int]
    ) -> torch.Tensor:
        shape, strides = slot.layout(self._sizes)
        # Some ops trace a result that was not asked for as a tensor, and give None or a stub.
        if result is None or slot.buffer in step.releases:
            return self._device.empty(shape, strides, dtype)
        if result.dtype != dtype or result.device != self._device.place:
            raise RuntimeError(
                f"{step.name} gave {result.dtype} on {result.device}, "
                f"and was traced as giving {dtype} on {self._device.place}"
            )
        tensor = _tensors.with_layout(result, shape, strides)
        if tensor.data_ptr() % ALIGNMENT or _is_lent(tensor, lent) or tensor.is_neg():
            return _tensors.copy_with_strides(tensor, strides)
        return tensor


def _pair(slots: list[_Slot], returned: Any) -> list[tuple[_Slot, Any]]:
    """One opaque result may be any object, and so is not taken apart."""
    if not slots:
        return []
    if len(slots) == 1 and (slots[0].dtype is None or isinstance(returned, torch.Tensor)):
        return [(slots[0], returned)]
    return list(zip(slots, pytree.tree_leaves(returned), strict=True))


def _is_lent(tensor: torch.Tensor, lent: set[int]) -> bool:
    return tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() in lent


def _unshared(result: Any, lent: set[int]) -> Any:
    if not lent:
        return result
    return pytree.tree_map_only(
        torch.Tensor, lambda x: x.clone() if _is_lent(x, lent) else x, result
    )
