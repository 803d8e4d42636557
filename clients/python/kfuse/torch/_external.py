"""Performs the external steps that the runtime cannot pass to ATen itself."""

import ctypes
import warnings
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from kfuse.torch import _mutation, _tensors
from kfuse.torch._attributes import Given, Message, decoder
from kfuse.torch._sizes import Sizes
from kfuse.torch._translation import Translation

_SIZES = ctypes.POINTER(ctypes.c_int64)


@dataclass(frozen=True, slots=True)
class _Operand:
    buffer: int
    # The buffer's place among a call's values, if it is an input.
    position: int | None
    is_opaque: bool
    # No later step reads it.
    ends: bool


class Step:
    """The plan may change in place the inputs at the positions `updated`."""

    def __init__(self, outline: Message, translation: Translation, updated: Container[int]) -> None:
        self.name: str = outline["op"]
        self.op = translation.ops[self.name]
        self.operands = [_Operand(**operand) for operand in outline["operand_uses"]]
        self.opaque_results: list[bool] = outline["opaque_results"]
        attributes = outline["attributes"]
        self.decoders = [(k, decoder(x, translation.objects)) for k, x in attributes.items()]
        # By position among the tensors that a custom op changes: those that this step uses last.
        self.expiring: dict[int, _Operand] = {}
        if self.op.run is _mutation.run:
            named = [self.operands[j].buffer for j in _inputs_in(attributes)]
            for k, item in enumerate(attributes[_mutation.CHANGED]["list"]["items"]):
                for x in (self.operands[j] for j in _inputs_in(item)):
                    is_ours = not x.is_opaque and (x.position is None or x.position in updated)
                    if is_ours and x.ends and named.count(x.buffer) == 1:
                        self.expiring[k] = x
        # Whether it makes the host wait for the GPU. None until that is asked.
        self.synchronises: bool | None = None


def _inputs_in(attributes: Message) -> list[int]:
    leaves = pytree.tree_leaves(attributes, lambda x: isinstance(x, dict) and set(x) == {"input"})
    return [leaf["input"] for leaf in leaves if isinstance(leaf, dict)]


@dataclass(slots=True)
class Performer:
    """Python's side of one run of a plan. clients/torch/program.h says how it is called."""

    step_at: Callable[[int], Step]
    place: torch.device
    sizes: Sizes
    values: list[Any]
    # Finds out whether each step synchronises, the first time that it runs.
    watches: bool
    # The positions of the inputs that custom ops have changed in place.
    changed: tuple[int, ...] = ()
    _overlapping: set[int] | None = None

    def __call__(self, number: int, operands: list[Any] | None = None, sizes: int = 0) -> Any:
        if operands is None:
            return torch.empty(number, dtype=torch.uint8, device=self.place)
        step = self.step_at(number)
        in_place = self._choose_in_place(step) if step.expiring else {}
        lent = _prepare(step, operands, in_place.values())
        given = Given(operands, ctypes.cast(sizes, _SIZES), self.sizes, self.values)
        arguments = {name: decode(given) for name, decode in step.decoders}
        if in_place:
            arguments["in_place"] = in_place
        is_watched = self.watches and step.synchronises is None
        returned = _watch(step, arguments) if is_watched else step.op.run(**arguments)
        results = zip(_results_of(step, returned), step.opaque_results, strict=True)
        # A kernel reads a tensor's bits, and would miss a negation that is only noted.
        return [
            _unshared(x if is_opaque or x is None else x.resolve_neg(), lent)
            for x, is_opaque in results
        ]

    def _choose_in_place(self, step: Step) -> dict[int, _Operand]:
        """An input is changed in place only if no other argument would show it."""
        chosen = {}
        for k, operand in step.expiring.items():
            if operand.position is not None:
                if self._overlapping is None:
                    self._overlapping = _mutation.overlapping(self.values)
                if self.values[operand.position].data_ptr() in self._overlapping:
                    continue
                self.changed += (operand.position,)
            chosen[k] = operand
        return chosen


def _prepare(step: Step, operands: list[Any], in_place: Container[_Operand]) -> set[int]:
    """Makes the operands what the op expects. Gives the storages that no result may lie in."""
    lent = set()
    for k, operand in enumerate(step.operands):
        if operand.is_opaque:
            continue
        window = operands[k]
        if step.op.is_collective:
            # The op may still be reading when the plan puts the memory to another use.
            operands[k] = _tensors.copy_with_strides(window, window.stride())
            continue
        if step.op.reads_storage:
            operands[k] = _tensors.on_own_storage(window)
        if operand not in in_place:
            lent |= {x.untyped_storage().data_ptr() for x in (window, operands[k])}
    return lent


def _watch(step: Step, arguments: dict[str, Any]) -> Any:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            returned = step.op.run(**arguments)
        finally:
            torch.cuda.set_sync_debug_mode(before)
    step.synchronises = any("called a synchronizing" in str(x.message) for x in caught)
    return returned


def _results_of(step: Step, returned: Any) -> Sequence[Any]:
    """One opaque result may be any object, and so is not taken apart."""
    if not step.opaque_results:
        return []
    if step.opaque_results == [True] or isinstance(returned, torch.Tensor):
        return [returned]
    return pytree.tree_leaves(returned)


def _unshared(result: Any, lent: set[int]) -> Any:
    def own(x: torch.Tensor) -> torch.Tensor:
        is_lent = x.layout == torch.strided and x.untyped_storage().data_ptr() in lent
        return x.clone() if is_lent else x

    if isinstance(result, torch.Tensor):
        return own(result)
    return pytree.tree_map_only(torch.Tensor, own, result) if lent else result
