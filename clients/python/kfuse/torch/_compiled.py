"""What AOTAutograd calls to run a graph: its plans, from the fastest to the most general."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from kfuse._native import Error
from kfuse.torch import _compiler
from kfuse.torch._check import Checker
from kfuse.torch._launcher import GuardFailure, Launcher
from kfuse.torch._options import Options
from kfuse.torch._tensors import ALIGNMENT, Device
from kfuse.torch._translation import Assumptions, Role, Translation

# After this many, a graph assumes no alignment at all, rather than compile once for each input.
_MAX_SPECIAL_PLANS = 3


class CompiledGraph:
    """Threads may share one. If two miss at once, each may compile.

    `part` is "inference", "forward" or "backward". For the first two, a failure to get the first
    plan is raised as kfuse.Error, since the backend can still run the graph as it was captured.
    """

    def __init__(
        self,
        name: str,
        module: fx.GraphModule,
        device: Device,
        options: Options,
        part: str,
        donated: frozenset[str] = frozenset(),
    ) -> None:
        # Asks AOTAutograd for the arguments in one list.
        self._boxed_call = True
        self._name = name
        self._module = module
        self._device = device
        self._gpu = device.place.index if device.place.type == "cuda" else None
        self._options = options
        self._check = Checker(name, module, options) if options.checks else None
        self._launchers: list[Launcher] = []
        # Whether PyTorch takes the calls that no plan does.
        self._has_given_up = False
        # The plan that is on its way, in the background.
        self._awaited: _compiler.Request | None = None
        self._role = Role(saves_results=part != "inference", donated=donated)
        with self._recovering() if part == "backward" else contextlib.nullcontext():
            self._compile(Assumptions(_traced_as_unaligned(module)))

    def __call__(self, arguments: list[Any]) -> Any:
        if self._gpu is not None and torch.cuda.current_device() != self._gpu:
            with torch.cuda.device(self._gpu):
                return self(arguments)
        refusing = None
        for launcher in self._launchers:
            try:
                return self._check(launcher, arguments) if self._check else launcher(arguments)
            except GuardFailure:
                refusing = launcher
        awaited = self._awaited
        if self._has_given_up or (awaited is not None and not awaited.is_answered):
            return self._module(*arguments)
        with self._recovering():
            if awaited is not None:
                self._launchers.append(awaited.launcher())
                self._awaited = None
            # Else another thread has added a plan meanwhile.
            elif refusing is self._launchers[-1]:
                self._generalise(self._launchers[-1], arguments)
        return self(arguments)

    @contextlib.contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            _compiler.recover(self._name, self._module, self._options, error)
            self._has_given_up = True

    def _compile(self, assumed: Assumptions) -> None:
        with _compiler.translating():
            translation = Translation(
                self._module,
                self._device.place,
                assumed,
                self._options.disabled_ops,
                role=self._role,
            )
        request = _compiler.Request(self._name, translation, self._device, self._options)
        if self._options.background:
            self._awaited = request
        else:
            self._launchers.append(request.launcher())

    def _generalise(self, launcher: Launcher, arguments: list[Any]) -> None:
        """Adds a plan that assumes less than the one which refused these arguments."""
        translation = launcher.translation
        given = zip(translation.arguments, arguments + translation.constants, strict=True)
        tensors = {value.name: tensor for value, tensor in given if value.layout is not None}
        unaligned = {name for name, tensor in tensors.items() if tensor.data_ptr() % ALIGNMENT}
        if len(self._launchers) >= _MAX_SPECIAL_PLANS:
            unaligned = set(tensors)
        # Weights that are mapped from a file lie wherever its header ends.
        copied = {name for name, x in tensors.items() if x.data_ptr() % x.element_size()}
        numbers = [symbol.read(arguments) for symbol in translation.symbols]
        assumed = Assumptions(
            translation.assumed.unaligned | (unaligned - copied),
            translation.assumed.excluded | translation.symbols.out_of_range(numbers),
            translation.assumed.copied | copied,
            translation.assumed.keeps_inputs,
        )
        if assumed == translation.assumed and (launcher.in_place or launcher.overwritten):
            # The one guard that remains is that the written inputs overlap no other.
            assumed = dataclasses.replace(assumed, keeps_inputs=True)
        if assumed == translation.assumed:
            reason = "its most general plan refuses the arguments"
            _compiler.leave_to_pytorch(self._name, self._module, self._options, reason, "graph")
            self._has_given_up = True
        else:
            self._compile(assumed)


def _traced_as_unaligned(module: fx.GraphModule) -> frozenset[str]:
    def is_unaligned(example: object) -> bool:
        if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
            return False
        offset = example.storage_offset()
        return isinstance(offset, int) and offset * example.element_size() % ALIGNMENT != 0

    placeholders = module.graph.find_nodes(op="placeholder")
    return frozenset(node.name for node in placeholders if is_unaligned(node.meta.get("val")))
