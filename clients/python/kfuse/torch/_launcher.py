"""Runs a loaded plan on PyTorch's tensors. This is the path that every call takes."""

import functools
import struct
from dataclasses import dataclass
from typing import Any

import torch

from kfuse import _native
from kfuse._plan import Executable
from kfuse.torch import _external, _tensors
from kfuse.torch._attributes import Given
from kfuse.torch._results import Finish, Results
from kfuse.torch._sizes import Sizes
from kfuse.torch._tensors import Axes, Device, assert_layout
from kfuse.torch._translation import Translation

# How many sets of symbol values keep their evaluated sizes.
_BINDINGS = 256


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
    # What to allocate for each output, or None where an external step does or it is in place.
    outputs: list[tuple[Axes, Axes, torch.dtype] | None]
    # The outputs that may not yet have eager's strides.
    restrided: list[tuple[int, Axes, Axes]]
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
        description = executable.description if executable else {"steps": []}
        self._steps = {
            position: _external.Step(step, description["buffers"], translation)
            for position, step in enumerate(description["steps"])
            if "external" in step
        }
        # For each output that updates an input in place, that input's place among the arguments.
        self.in_place: dict[int, int] = {}
        if executable is not None:
            inputs = dict(zip(description["inputs"], self._positions, strict=True))
            outputs = enumerate(description["outputs"])
            self.in_place = {k: inputs[buffer] for k, buffer in outputs if buffer in inputs}
        self._bind = functools.lru_cache(_BINDINGS)(self._evaluate)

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
        words, binding, values = self._start(arguments)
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
            values += self._run(self.executable, binding, words, values)
        return binding.finish(arguments, values)

    def _run(
        self, executable: Executable, binding: _Binding, words: list[int], values: list[Any]
    ) -> list[Any]:
        """Gives the plan's outputs. `words` holds the symbols and the tensor inputs' addresses."""
        empty = self.device.empty
        outputs: list[Any] = [layout and empty(*layout) for layout in binding.outputs]
        if self.in_place:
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
        if self._steps:
            buffers = executable.description["inputs"] + executable.description["outputs"]
            tensors = [values[position] for position in self._positions] + outputs
            held = dict(zip(buffers, tensors, strict=True))
            given = Given((), binding.plan_sizes, binding.sizes, values)
            run = _external.Run(self._steps, self.device, given, held, workspace)
            error = executable.run_packed(packed, self.device.current_stream(), run.framework())
            if error or run.exception:
                raise _failure(error, run.exception)
            outputs = [held[buffer] for buffer in executable.description["outputs"]]
        elif error := executable.run_packed(packed, self.device.current_stream(), None):
            raise _failure(error, None)
        for position, shape, strides in binding.restrided:
            outputs[position] = _tensors.with_layout(outputs[position], shape, strides)
        return outputs

    def _check_opaque_inputs_lie_apart(self, values: list[Any]) -> None:
        """The runtime checks the other inputs, whose addresses it knows."""
        for position in self._positions[len(self._positions) - len(self._opaque_words) :]:
            x = values[position]
            if isinstance(x, torch.Tensor) and any(
                torch._C._is_alias_of(x, values[k])  # type: ignore[attr-defined]
                for k in self.in_place.values()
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
            return _Binding(sizes, [], inputs, [], [], 0, finish)

        description = self.executable.description
        plan_sizes = self.executable.evaluate([*symbols, *self._blank_scalars])
        outputs: list[tuple[Axes, Axes, torch.dtype] | None] = []
        restrided = []
        for value, buffer in zip(self.outputs, description["outputs"], strict=True):
            if value.layout is None or len(outputs) in self.in_place:
                outputs.append(None)
                continue
            shape, strides = sizes.of(value.layout.shape), sizes.of(value.layout.strides)
            dense = tuple(plan_sizes[k] for k in description["buffers"][buffer]["strides"])
            is_external = description["buffers"][buffer]["storage"] == "EXTERNAL"
            is_dense = _tensors.same_places(shape, strides, dense)
            if is_external or not is_dense:
                restrided.append((len(outputs), shape, strides))
            layout = (shape, strides if is_dense else dense, value.example.dtype)
            outputs.append(None if is_external else layout)
        workspace_words = -(-plan_sizes[description["workspace_bytes"]] // 8)
        return _Binding(sizes, plan_sizes, inputs, outputs, restrided, workspace_words, finish)


def _failure(handle: int | None, raised: BaseException | None) -> BaseException:
    error = _native.take_error(handle) if handle else None
    if error is not None and error.code != _native.FAILED_PRECONDITION:
        return raised or error
    return raised or GuardFailure()
