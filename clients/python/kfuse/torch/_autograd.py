"""What the backend changes in AOTAutograd's record of a graph, before that wraps the graph."""

import collections
import operator
from collections.abc import Container, Iterable
from typing import Any

import torch
from torch import fx
from torch._guards import TracingContext
from torch._ops import OpOverload

from kfuse.torch import _ops
from kfuse.torch._rewriting import call


def _metadata() -> Any:
    context = TracingContext.try_get()
    return context and context.fw_metadata


def take_donated_buffers() -> list[int]:
    """The positions of the saved tensors that only the backward graph knows of.

    AOTAutograd forgets them, or it would refuse to repeat a backward pass. See keeps_saved_tensors.
    """
    metadata = _metadata()
    if not metadata:
        return []
    donated, metadata.bw_donated_idxs = metadata.bw_donated_idxs or [], []
    return donated


def made_by_pytorch(forward: fx.GraphModule) -> set[str]:
    """The nodes whose memory is new, by name. A custom op may return a tensor that it keeps."""
    names: set[str] = set()
    for node in forward.graph.nodes:
        if _ops.is_view(node) or node.target is operator.getitem:
            is_new = node.args[0].name in names
        else:
            is_new = isinstance(node.target, OpOverload) and node.target.namespace in (
                "aten",
                "prims",
            )
        if is_new:
            names.add(node.name)
    return names


def donated_names(
    backward: fx.GraphModule, positions: Iterable[int], new: Container[str]
) -> frozenset[str]:
    """The inputs at these positions that are `new` and share no memory with another."""
    inputs = backward.graph.find_nodes(op="placeholder")
    storages = {
        node: example.untyped_storage()._cdata
        for node in inputs
        if isinstance(example := node.meta.get("val"), torch.Tensor)
        and example.layout == torch.strided
    }
    sharers = collections.Counter(storages.values())
    offered = (inputs[k] for k in positions)
    return frozenset(x.name for x in offered if x.name in new and sharers[storages.get(x, 0)] == 1)


def static_inputs(module: fx.GraphModule, part: str) -> list[int]:
    """The positions of the parameters and buffers, or for a backward graph, of what was saved."""
    if part != "backward":
        return list(_metadata().static_input_indices) if _metadata() else []
    inputs = enumerate(module.graph.find_nodes(op="placeholder"))
    return [k for k, node in inputs if not node.name.startswith("tangents")]


def keeps_saved_tensors() -> bool:
    """Whether the backward pass that is running may be repeated, as under retain_graph."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def keep_versions_of_views(forward: fx.GraphModule) -> None:
    """Lets autograd see a change of a result that views a saved tensor.

    AOTAutograd would hide that such a result is a view with _unsafe_view, which also gives it a
    version of its own. Detaching it hides as much, and keeps the version.
    """
    metadata = _metadata()
    if not (metadata and metadata.num_unsafe_view_outputs):
        return
    output: Any = forward.graph.output_node()
    results = list(output.args[0])
    with forward.graph.inserting_before(output):
        for index in metadata.unsafe_view_out_indices:
            position = metadata.num_mutated_inp_runtime_indices + index
            results[position] = call(
                forward.graph, torch.ops.aten.detach.default, results[position]
            )
    output.args = (tuple(results),)
    forward.recompile()
    metadata.num_unsafe_view_outputs = 0
