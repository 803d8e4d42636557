"""The time that a backend takes to compile, with capture left out.

That runs from the graphs that AOTAutograd hands over to their loaded kernels.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from torch._dynamo.utils import compilation_time_metrics

Interval = tuple[float, float]


@contextlib.contextmanager
def compile_clock(backend: str) -> Iterator[Callable[[], float]]:
    """Gives a function that tells the seconds so far."""
    if backend != "kfuse":
        yield lambda: sum(compilation_time_metrics.get("compile_fx_inner", []))
        return
    from kfuse.torch._compiled import CompiledGraph
    from kfuse.torch._compiler import Request

    intervals: list[Interval] = []
    # A request counts from when it is sent, though its thread waits while capture goes on.
    methods = [(CompiledGraph, "__init__"), (CompiledGraph, "_ask_for"), (CompiledGraph, "prepare")]
    with contextlib.ExitStack() as stack:
        for owner, name in [*methods, (Request, "_await")]:
            stack.enter_context(
                mock.patch.object(owner, name, _timed(getattr(owner, name), intervals))
            )
        yield lambda: covered(intervals)


def _timed(method: Callable[..., Any], intervals: list[Interval]) -> Callable[..., Any]:
    @functools.wraps(method)
    def run(*arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter()
        try:
            return method(*arguments, **keywords)
        finally:
            intervals.append((start, time.perf_counter()))

    return run


def covered(intervals: list[Interval]) -> float:
    """The time within at least one of them."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(intervals):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
