"""The backend that torch.compile(backend="kfuse") finds by its entry point."""

import collections
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from kfuse._native import Error
from kfuse.torch import _compiler, _keys, _replays, _reports
from kfuse.torch._equal_sizes import unify_guarded_sizes
from kfuse.torch._floats import fix_steady_floats
from kfuse.torch._options import Options, read_options
from kfuse.torch._regions import inline_regions

# For each device: where its tensors lie, and what to say if none does.
_PLACES = {
    "cuda": ("cuda", 'no tensor is on a GPU; the option {"device": "sim"} simulates one'),
    "sim": ("cpu", "the simulator takes CPU tensors, and there are none"),
}
_log = logging.getLogger("kfuse.torch")


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles a graph that TorchDynamo captured, and its backward graph."""
    chosen = read_options(mode, options)
    name = _reports.next_name()
    is_saved = False
    with _if_pytorch_allows("saving"):
        from kfuse.torch import _precompiled

        # What is saved would hold copies of those tensors, and change only them.
        is_saved = _precompiled.is_wanted() and not _keys.held_tensors(module)

    run, record = module.forward, None
    place = _choose_place(name, module, example_inputs, chosen)
    if place is not None:
        inline_regions(module)
        fix_steady_floats(module)
        unify_guarded_sizes(module)
        try:
            run, record = _compile(name, module, example_inputs, place, chosen, is_saved)
        except Error as error:
            _compiler.recover(name, module, chosen, error)
    if is_saved:
        with _if_pytorch_allows("saving"):
            keywords = {"mode": mode} if mode else {"options": options}
            saved = _precompiled.Saved.of(keywords, module, place, record)
            return _precompiled.offer(module, run, saved)
    return run


# torch.compiler.reset() calls it.
backend.reset = _replays.reset  # type: ignore[attr-defined]


def _compile(
    name: str,
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    place: torch.device,
    options: Options,
    is_saved: bool,
) -> tuple[Callable[..., Any], Any]:
    """The function, and AOTAutograd's record of it if one is to be had."""
    key = record = restored = None
    with _if_pytorch_allows("a warm start"):
        from kfuse.torch import _warm

        if _warm.is_enabled() and not options.checks:
            key = _keys.key_of(module, place, options)
            record = _warm.find(key, module)
            restored = record and record.restore(name)
    if restored:
        run, first = restored
        first.prepare()
        held = _keys.held_tensors(module)
        return functools.partial(run, *held) if held else run, record

    # A warm start needs neither the decompositions nor the partitioner.
    from kfuse.torch._tracing import trace

    with contextlib.ExitStack() as stack:
        is_recorded, record = False, None
        with _if_pytorch_allows("a record"):
            from kfuse.torch import _records

            if key or (is_saved and not options.checks):
                stack.enter_context(_records.recording())
                is_recorded = True
        run, graphs = trace(name, module, example_inputs, place, options, is_recorded)
    if is_recorded:
        with _if_pytorch_allows("a record"):
            record = _records.record_of(run, graphs)
            if key and record:
                _warm.keep(key, record)
    return run, record


@contextlib.contextmanager
def _if_pytorch_allows(what: str) -> Iterator[None]:
    """For work that only saves time. It rests on private interfaces, and not every graph has it."""
    try:
        yield
    except Exception:
        _log.debug("This graph goes without %s.", what, exc_info=True)


def _choose_place(
    name: str, module: fx.GraphModule, example_inputs: Sequence[Any], options: Options
) -> torch.device | None:
    """Where most of the tensors that kfuse can take lie, or None if PyTorch must run the graph.

    This is settled before AOTAutograd decomposes anything, so that what then runs is truly eager.
    """
    if options.is_disabled:
        _compiler.report_whole(name, module, "KFUSE_DISABLE is 1")
        return None
    counts = _count_places(module, example_inputs)
    if not counts:
        return None
    kind, reason = _PLACES[options.device]
    places = [place for place, _ in counts.most_common() if place.type == kind]
    if not places:
        _compiler.leave_to_pytorch(name, module, options, reason, "device")
        return None
    return places[0]


def _count_places(
    module: fx.GraphModule, example_inputs: Sequence[Any]
) -> collections.Counter[torch.device]:
    examples = [example_inputs, *(node.meta.get("example_value") for node in module.graph.nodes)]
    leaves = pytree.tree_leaves(examples)
    return collections.Counter(leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor))
