"""The tensors behind a plan's buffers, each held only from its first step to its last."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import torch

from kfuse._plan import Executable
from kfuse.torch._attributes import DTYPES_BY_NAME, Message
from kfuse.torch._tensors import Axes, Device

# A shape, strides and a dtype.
Layout = tuple[Axes, Axes, torch.dtype]


def layout_of(buffer: Message, sizes: Sequence[int]) -> Layout:
    shape, strides = (tuple(sizes[k] for k in buffer[axes]) for axes in ("shape", "strides"))
    return shape, strides, DTYPES_BY_NAME[buffer["dtype"]]


def live_at_peak(executable: Executable, symbols: Sequence[int]) -> tuple[tuple[str, int], ...]:
    """Each tensor, such as "input bfloat16[8, 512]", and its bytes. The largest comes first."""
    description, sizes = executable.description, executable.evaluate(symbols)
    live = []
    for buffer in (description["buffers"][k] for k in description["live_at_peak"]):
        shape, _, dtype = layout_of(buffer, sizes)
        name = f"{buffer['storage'].lower()} {str(dtype).removeprefix('torch.')}{list(shape)}"
        live.append((name, math.prod(shape) * dtype.itemsize))
    return tuple(sorted(live, key=lambda tensor: -tensor[1]))


class Lifetimes:
    """When a plan's steps acquire and let go of its buffers.

    `positions` has each input's place among a call's arguments. Those that are `kept` stay there.
    """

    def __init__(
        self, description: Message, positions: Sequence[int], kept: Container[int]
    ) -> None:
        steps = description["steps"]
        self.first_steps = {b: k for k, step in enumerate(steps) for b in step["acquires"]}
        places = dict(zip(description["inputs"], positions, strict=True))
        places = {buffer: place for buffer, place in places.items() if place not in kept}
        # The last step, the buffer, and the argument to drop with it. The latest comes first.
        self.endings = [
            (k, buffer, places.get(buffer))
            for k in reversed(range(len(steps)))
            for buffer in (*steps[k]["frees"], *steps[k]["releases"])
        ]

    @property
    def reuses_memory(self) -> bool:
        """Whether some buffer ends before another begins."""
        return bool(self.endings) and self.endings[-1][0] < max(
            self.first_steps.values(), default=0
        )


class Buffers:
    """Those of one run. It takes the inputs out of the lists in `arguments` as they end."""

    def __init__(
        self,
        lifetimes: Lifetimes,
        layouts: Mapping[int, Layout],
        device: Device,
        held: dict[int, Any],
        workspace: Any,
        arguments: tuple[list[Any], list[Any]],
    ) -> None:
        self._first_steps = lifetimes.first_steps
        self._endings = lifetimes.endings.copy()
        self._layouts = layouts
        self._empty = device.empty
        self._given, self._values = arguments
        self.held = held
        # Its start, which holds the buffers that no step acquires.
        self.workspace = workspace

    def begin_step(self, step: int) -> None:
        """Lets go of what ended before it. That waits until now, which spares a callback each."""
        endings = self._endings
        while endings and endings[-1][0] < step:
            _, buffer, position = endings.pop()
            del self.held[buffer]
            if position is not None:
                self._given[position] = self._values[position] = None

    def allocate(self, buffer: int) -> int:
        self.begin_step(self._first_steps[buffer])
        tensor = self.held[buffer] = self._empty(*self._layouts[buffer])
        return tensor.data_ptr()
