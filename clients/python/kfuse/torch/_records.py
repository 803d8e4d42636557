"""AOTAutograd's record of a graph, from which another process wraps it without tracing it again.

All that this uses of PyTorch is private. So its callers take any failure here for a miss.
"""

import contextlib
import gc
import io
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._inductor.output_code import OutputCode

from kfuse.torch import _pickling
from kfuse.torch._compiled import CompiledGraph


class Code(OutputCode):
    """The only kind of compiled graph that a record may hold."""

    def __init__(self, run: Callable[[list[Any]], Any]) -> None:
        self._run = run
        # Asks AOTAutograd for the arguments in one list.
        self._boxed_call = True

    def __call__(self, inputs: Any) -> Any:
        return self._run(inputs)

    def __deepcopy__(self, _: object) -> "Code":
        return self

    def post_compile(self, *_: object, **__: object) -> None:
        """The code is whole as it comes from the pickle."""


@dataclass(frozen=True)
class Record:
    # What must hold of the graph's symbolic integers, as a Python expression.
    guards: str | None
    pickled: bytes

    def restore(self, name: str) -> tuple[Callable[..., Any], CompiledGraph]:
        """The function for TorchDynamo, and the graph that runs first. Plans are on their way."""
        unpickler = pickle.Unpickler(io.BytesIO(self.pickled))
        with _without_collections():
            graphs = unpickler.load()
            for part, graph in graphs.items():
                graph.name = f"{name}, {part}"
                graph.ask()
            # The server works while this is imported.
            from torch._functorch._aot_autograd.aot_autograd_result import (
                deserialize_bundled_cache_entry,
            )

            return deserialize_bundled_cache_entry(unpickler.load()), next(iter(graphs.values()))


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """What is made lives on, and a pass over PyTorch's objects takes longer than making it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Has AOTAutograd make its record, but neither look in its own cache nor write to it."""
    from torch._functorch._aot_autograd import autograd_cache

    settings = dict.fromkeys(
        (
            "bundled_autograd_cache",
            "enable_autograd_cache",
            "force_autograd_cache",
            "force_non_lazy_backward_lowering",
        ),
        True,
    )
    with (
        torch._functorch.config.patch(settings),
        mock.patch.object(autograd_cache, "autograd_cache_key", return_value=("kfuse", [])),
        mock.patch.object(autograd_cache.AOTAutogradCache, "_lookup", return_value=None),
        mock.patch.object(autograd_cache.AOTAutogradCache, "save"),
    ):
        yield


def record_of(compiled: Any, graphs: dict[str, CompiledGraph]) -> Record | None:
    """`compiled` is what AOTAutograd gave while it was recording."""
    entry = compiled.serialize()
    context: Any = torch._guards.TracingContext.get()
    guarded = (x for guard in context.fake_mode.shape_env.guards for x in guard.expr.free_symbols)
    # A record has no place for guards on floats or on aliased inputs, nor for ordered effects.
    if not all(symbol.is_integer for symbol in guarded):
        return None
    if context.guards_context.aotautograd_guards or entry.runtime_metadata.tokens:
        return None
    entry.aot_joint_graph_str = entry.aot_forward_graph_str = entry.aot_backward_graph_str = None
    return Record(entry.guards_expr, _pickling.dumps(graphs, entry))
