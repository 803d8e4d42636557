"""The backend that torch.compile(backend="kfuse") finds by its entry point."""

import collections
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch.utils import _pytree as pytree

from kfuse._native import Error
from kfuse.torch import _autograd, _compiler
from kfuse.torch._compiled import CompiledGraph
from kfuse.torch._decompositions import decompositions
from kfuse.torch._equal_sizes import unify_guarded_sizes
from kfuse.torch._flex import compile_flex_attention
from kfuse.torch._floats import fix_steady_floats
from kfuse.torch._grouped_heads import share_repeated_heads
from kfuse.torch._options import Options, read_options
from kfuse.torch._partition import partition
from kfuse.torch._random import merge_seeds, random_decompositions
from kfuse.torch._regions import inline_regions
from kfuse.torch._strided import write_reshapes_as_views
from kfuse.torch._tensors import device_at

# For each device: where its tensors lie, and what to say if none does.
_PLACES = {
    "cuda": ("cuda", 'no tensor is on a GPU; the option {"device": "sim"} simulates one'),
    "sim": ("cpu", "the simulator takes CPU tensors, and there are none"),
}
_graph_numbers = itertools.count()


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles a graph that TorchDynamo captured, and its backward graph."""
    if mode is not None:
        raise ValueError(f"kfuse does not support mode={mode!r}")
    chosen = read_options(options or {})
    name = f"graph {next(_graph_numbers)}"

    if chosen.is_disabled:
        _compiler.report_whole(name, module, "KFUSE_DISABLE is 1")
        return module.forward
    place = _choose_place(name, module, example_inputs, chosen)
    if place is None:
        return module.forward
    inline_regions(module)
    fix_steady_floats(module)
    unify_guarded_sizes(module)

    offered: list[int] = []
    new: set[str] = set()

    def compile_part(part: str, graph: fx.GraphModule, _examples: object) -> CompiledGraph:
        offered.extend(_autograd.take_donated_buffers())
        if part == "inference":
            share_repeated_heads(graph)
        if part == "forward":
            new.update(_autograd.made_by_pytorch(graph))
            _autograd.keep_versions_of_views(graph)
        donated = _autograd.donated_names(graph, offered if part == "backward" else (), new)
        merge_seeds(graph)
        write_reshapes_as_views(graph)
        if place.type == "cuda":
            compile_flex_attention(graph)
        return CompiledGraph(f"{name}, {part}", graph, device_at(place), chosen, part, donated)

    compile_whole = aot_autograd(
        inference_compiler=functools.partial(compile_part, "inference"),
        fw_compiler=functools.partial(compile_part, "forward"),
        bw_compiler=functools.partial(compile_part, "backward"),
        partition_fn=partition,
        decompositions={
            op: parts
            for op, parts in (decompositions() | random_decompositions(place)).items()
            if str(op) not in chosen.disabled_ops
        },
        keep_inference_input_mutations=True,
    )
    try:
        return compile_whole(module, example_inputs)
    except Error as error:
        _compiler.recover(name, module, chosen, error)
        return module.forward


def _choose_place(
    name: str, module: fx.GraphModule, example_inputs: Sequence[Any], options: Options
) -> torch.device | None:
    """Where most of the tensors that kfuse can take lie, or None if PyTorch must run the graph.

    This is settled before AOTAutograd decomposes anything, so that what then runs is truly eager.
    """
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
