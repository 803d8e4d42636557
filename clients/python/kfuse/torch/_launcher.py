"""Runs a loaded plan on PyTorch's tensors. This is the path that every call takes."""

import functools
import math
import struct
from dataclasses import dataclass
from typing import Any

import torch

from kfuse import _native
from kfuse._plan import Executable
from kfuse.torch import _autograd, _external, _tensors
from kfuse.torch._attributes import Given, Message
from kfuse.torch._buffers import Buffers, Layout, Lifetimes, layout_of
from kfuse.torch._results import Finish, Results
from kfuse.torch._sizes import Sizes
from kfuse.torch._tensors import Axes, Device, assert_layout
from kfuse.torch._translation import Translation, dense_strides

# How many sets of symbol values keep their evaluated sizes.
_BINDINGS = 256
# A run that needs less is not worth calling back for, and gets all its memory at once.
_LEAST_STEPWISE_BYTES = 4 << 20


class GuardFailure(Exception):
    """The arguments are not what the plan assumed, and nothing has run."""


@dataclass(frozen=True, slots=True)
class _Binding:
    """All that follows from the symbols' values."""

    sizes: Sizes
    # By position, but for those that hold the bits of scalars.
    plan_sizes: list[int]
    # For each tensor input: its place among the arguments, its shape and its strides.
    inputs: list[tuple[int, Axes, Axes]]
    # What to allocate for each output before the run, if anything.
    outputs: list[Layout | None]
    # The outputs that lie in a buffer which began as another value.
    reshaped: list[tuple[int, Axes, Axes]]
    # The outputs that may not yet have eager's strides.
    restrided: list[tuple[int, Axes, Axes]]
    # What to allocate for each buffer that a step acquires, or None if the run makes no callback.
    acquired: dict[int, Layout] | None
    # In units of 8 bytes, so that it can be viewed as any dtype.
    workspace_words: int
    finish: Finish


class Launcher:
    """Threads may share one. Without an executable, the graph only makes views and sizes."""

    def __init__(
        self,
        translation: Translation,
        results: Results,
        device: Device,
        executable: Executable | None,
    ) -> None:
        self.translation = translation
        self.outputs = results.outputs
        self.key = executable.key if executable else None
        self._results = results
        self.device = device
        self.executable = executable
        self._readers = [symbol.read for symbol in translation.symbols]
        position_of = {value: k for k, value in enumerate(translation.arguments)}
        self._positions = [position_of[value] for value in translation.inputs]
        self._copied = [k for v, k in position_of.items() if v.name in translation.assumed.copied]
        self._opaque_words = [0 for value in translation.inputs if value.layout is None]
        scalars, computed = translation.scalars, translation.computed
        self._compute = scalars.program(translation.arguments, computed) if computed else None
        position_of.update((value, k) for k, value in enumerate(computed, len(position_of)))
        self._scalars = [(position_of[value], read) for value, read in scalars.word_readers()]
        self._blank_scalars = [0 for names in scalars.symbols.values() for _ in names]
        symbol_count = len(self._readers) + len(self._blank_scalars)
        word_count = symbol_count + len(self._positions) + len(results.outputs) + 1
        self._pack = struct.Struct(f"{word_count}q").pack
        self._bind = functools.lru_cache(_BINDINGS)(self._evaluate)
        # For each output that lies in an input's buffer, that input's place among the arguments.
        self.in_place: dict[int, int] = {}
        # The places of the donated inputs that kernels write to.
        self.overwritten: list[int] = []
        if executable is not None:
            self._read_plan(executable.description)

    def _read_plan(self, description: Message) -> None:
        translation, buffers = self.translation, description["buffers"]
        self._inputs = dict(zip(description["inputs"], self._positions, strict=True))
        outputs = list(enumerate(description["outputs"]))
        self.in_place = {k: self._inputs[buffer] for k, buffer in outputs if buffer in self._inputs}
        self.overwritten = [
            position
            for buffer, position in self._inputs.items()
            if translation.arguments[position] in translation.donated
            and (buffers[buffer]["overwritten"] or buffers[buffer]["storage"] == "UPDATED")
        ]
        # For each input's buffer that its new value may take, the output that is that value.
        buffer_of = dict(zip(translation.inputs, description["inputs"], strict=True))
        self._heirs = {
            buffer_of[translation.overwrites[value]]: k
            for k, value in enumerate(self.outputs)
            if value in translation.overwrites
        }
        self._steps = {
            position: _external.Step(step, buffers, translation, self._heirs)
            for position, step in enumerate(description["steps"])
            if "external" in step
        }
        constants = range(
            len(translation.arguments) - len(translation.constants), len(translation.arguments)
        )
        self._lifetimes = Lifetimes(
            description, self._positions, {*self._results.needed, *constants}
        )

    def symbols(self, arguments: list[Any]) -> list[int]:
        """The value of each of the plan's symbols."""
        return self._start(arguments)[0]

    def _start(self, arguments: list[Any]) -> tuple[list[int], _Binding, list[Any]]:
        words = [read(arguments) for read in self._readers]
        binding = self._bind(*words)
        values = arguments + self.translation.constants
        if self._compute is not None:
            values += self._compute(values, binding.sizes)
        try:
            for position, read in self._scalars:
                words += read(values[position])
        except struct.error:
            raise GuardFailure from None
        return words, binding, values

    def __call__(self, arguments: list[Any]) -> Any:
        """May replace in the list each argument that the plan is done with, so that it is freed."""
        words, binding, values = self._start(arguments)
        if self.overwritten and _autograd.keeps_saved_tensors():
            for position in self.overwritten:
                values[position] = _tensors.copy_with_strides(
                    values[position], values[position].stride()
                )
        for position in self._copied:
            values[position] = values[position].detach().clone()
        for position, shape, strides in binding.inputs:
            try:
                assert_layout(values[position], shape, strides)
            except AssertionError:
                # A tensor that autograd saved may come back from a hook with other strides.
                values[position] = _tensors.with_layout(values[position], shape, strides)
            words.append(values[position].data_ptr())
        if self.executable is not None:
            values += self._run(self.executable, binding, words, arguments, values)
        return binding.finish(arguments, values)

    def _run(
        self,
        executable: Executable,
        binding: _Binding,
        words: list[int],
        arguments: list[Any],
        values: list[Any],
    ) -> list[Any]:
        """Gives the plan's outputs. `words` holds the symbols and the tensor inputs' addresses."""
        empty = self.device.empty
        outputs: list[Any] = [layout and empty(*layout) for layout in binding.outputs]
        if self._opaque_words and (self.in_place or self.overwritten):
            self._check_opaque_inputs_lie_apart(values)
        for output, position in self.in_place.items():
            outputs[output] = values[position]
        workspace = None
        if binding.workspace_words:
            workspace = empty((binding.workspace_words,), (1,), torch.int64)
        packed = self._pack(
            *words,
            *self._opaque_words,
            *[0 if tensor is None else tensor.data_ptr() for tensor in outputs],
            0 if workspace is None else workspace.data_ptr(),
        )
        if binding.acquired is not None:
            held = {buffer: values[position] for buffer, position in self._inputs.items()}
            held.update(zip(executable.description["outputs"], outputs, strict=True))
            buffers = Buffers(
                self._lifetimes, binding.acquired, self.device, held, workspace, (arguments, values)
            )
            given = Given((), binding.plan_sizes, binding.sizes, values)
            run = _external.Run(self._steps, self.device, given, buffers)
            error = executable.run_packed(packed, self.device.current_stream(), run.framework())
            if error or run.exception:
                raise _failure(error, run.exception)
            outputs = [held[buffer] for buffer in executable.description["outputs"]]
            if run.changed:
                self._settle_changed_inputs(run.changed, outputs, values)
        elif error := executable.run_packed(packed, self.device.current_stream(), None):
            raise _failure(error, None)
        for position, shape, strides in binding.reshaped:
            outputs[position] = _tensors.reinterpret(outputs[position], shape, strides, 0)
        for position, shape, strides in binding.restrided:
            outputs[position] = _tensors.with_layout(outputs[position], shape, strides)
        return outputs

    def _settle_changed_inputs(
        self, changed: list[int], outputs: list[Any], values: list[Any]
    ) -> None:
        """An output that a custom op left in an input is that input, or else is copied."""
        by_address = {values[self._inputs[buffer]].data_ptr(): buffer for buffer in changed}
        for k, output in enumerate(outputs):
            is_tensor = self.outputs[k].layout is not None
            if is_tensor and (buffer := by_address.get(output.data_ptr())) is not None:
                is_heir = self._heirs[buffer] == k
                outputs[k] = values[self._inputs[buffer]] if is_heir else output.clone()

    def _check_opaque_inputs_lie_apart(self, values: list[Any]) -> None:
        """The runtime checks the other inputs, whose addresses it knows."""
        for position in self._positions[len(self._positions) - len(self._opaque_words) :]:
            x = values[position]
            if isinstance(x, torch.Tensor) and any(
                torch._C._is_alias_of(x, values[k])  # type: ignore[attr-defined]
                for k in (*self.in_place.values(), *self.overwritten)
            ):
                raise GuardFailure

    def _evaluate(self, *symbols: int) -> _Binding:
        if self.translation.symbols.out_of_range(symbols):
            raise GuardFailure
        self.translation.symbols.enforce(self.translation.checks, symbols)
        sizes = self.translation.symbols.sizes_at(symbols)
        inputs = [
            (position, sizes.of(value.layout.shape), sizes.of(value.layout.strides))
            for position, value in zip(self._positions, self.translation.inputs, strict=True)
            if value.layout is not None
        ]
        finish = self._results.bind(sizes)
        if self.executable is None:
            return _Binding(sizes, [], inputs, [], [], [], None, 0, finish)

        description = self.executable.description
        plan_sizes = self.executable.evaluate([*symbols, *self._blank_scalars])
        buffers = description["buffers"]
        acquired = {k: layout_of(buffers[k], plan_sizes) for k in self._lifetimes.first_steps}
        needed_bytes = sum(
            math.prod(shape) * dtype.itemsize for shape, _, dtype in acquired.values()
        )
        is_stepwise = bool(self._steps) or (
            self._lifetimes.reuses_memory and needed_bytes >= _LEAST_STEPWISE_BYTES
        )
        outputs: list[Layout | None] = [None] * len(self.outputs)
        reshaped, restrided = [], []
        for k, (value, buffer) in enumerate(zip(self.outputs, description["outputs"], strict=True)):
            if value.layout is None or (
                k in self.in_place and self.in_place[k] not in self.overwritten
            ):
                continue
            shape, strides = sizes.of(value.layout.shape), sizes.of(value.layout.strides)
            dense = sizes.of(dense_strides(value))
            if _tensors.same_places(shape, strides, dense):
                dense = strides
            if dense != strides or buffers[buffer]["storage"] == "EXTERNAL":
                restrided.append((k, shape, strides))
            if k in self.in_place or buffers[buffer]["overwritten"]:
                reshaped.append((k, shape, dense))
            elif is_stepwise and buffer in acquired:
                acquired[buffer] = (shape, dense, value.example.dtype)
            elif buffers[buffer]["storage"] == "OUTPUT":
                outputs[k] = (shape, dense, value.example.dtype)
        workspace = description["workspace_bytes"]
        if is_stepwise:
            workspace = description.get("lasting_workspace_bytes", workspace)
        return _Binding(
            sizes,
            plan_sizes,
            inputs,
            outputs,
            reshaped,
            restrided,
            acquired if is_stepwise else None,
            -(-plan_sizes[workspace] // 8),
            finish,
        )


def _failure(handle: int | None, raised: BaseException | None) -> BaseException:
    error = _native.take_error(handle) if handle else None
    if error is not None and error.code != _native.FAILED_PRECONDITION:
        return raised or error
    return raised or GuardFailure()
