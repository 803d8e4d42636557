"""Cuts a joint graph into its forward and backward graphs, so that a value has one set of bits.

The backward graph computes some values again, and compares them with saved ones: the gradient of a
maximum looks for the elements that equal it. So both graphs round such a value as written, and
the forward graph does so for whatever reaches a comparison in the other. A sum's bits also depend
on its kernel's order of additions, so one is never computed twice.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch.utils.checkpoint import CheckpointPolicy

from kfuse.torch import _ops
from kfuse.torch._rewriting import Emit, replace

aten = torch.ops.aten

# Keys of a node's meta, which the partitioner's copies keep.
_ORIGIN = "kfuse_origin"
_AS_WRITTEN = "kfuse_as_written"


def partition(
    joint: fx.GraphModule, inputs: Sequence[Any], **settings: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    for node in list(joint.graph.nodes):
        if must_recompute(node) and node.target in (
            aten._softmax.default,
            aten._log_softmax.default,
        ):
            _write_out_softmax(node)
    for position, node in enumerate(joint.graph.nodes):
        node.meta[_ORIGIN] = position
        if _ops.accumulates_floats(node):
            _save(node)
    joint.recompile()
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **settings)
    first, second = (
        {node.meta[_ORIGIN]: node for node in graph.nodes if _ORIGIN in node.meta}
        for graph in (forward.graph, backward.graph)
    )
    compared = {node.meta.get(_ORIGIN) for node in _compared_inputs(backward.graph)}
    marked = _with_ancestors(node for origin, node in first.items() if origin in compared)
    for origin in first.keys() & second.keys():
        if first[origin].op == second[origin].op == "call_function":
            marked |= {first[origin], second[origin]}
    for node in marked:
        node.meta = {**node.meta, _AS_WRITTEN: True}
    return forward, backward


def is_as_written(node: fx.Node) -> bool:
    return _AS_WRITTEN in node.meta


def _compared_inputs(graph: fx.Graph) -> set[fx.Node]:
    compared = _with_ancestors(filter(_ops.is_discontinuous, graph.nodes))
    return compared.intersection(graph.find_nodes(op="placeholder"))


def _with_ancestors(nodes: Iterable[fx.Node]) -> set[fx.Node]:
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found


def _save(node: fx.Node) -> None:
    """An op that has several results is saved by way of the nodes that pick them."""
    picks = node.users if isinstance(node.meta["val"], list | tuple) else ()
    for saved in (node, *picks):
        saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _write_out_softmax(node: fx.Node) -> None:
    """A checkpoint then keeps one sum a row, and not the whole result."""
    x, axis, _ = node.args
    dtype = node.meta["val"].dtype

    def write(emit: Emit) -> fx.Node:
        wide = emit(aten._to_copy.default, x, dtype=torch.promote_types(dtype, torch.float32))
        shifted = emit(aten.sub.Tensor, wide, emit(aten.amax.default, wide, [axis], True))
        terms = emit(aten.exp.default, shifted)
        total = emit(aten.sum.dim_IntList, terms, [axis], True)
        if node.target is aten._softmax.default:
            result = emit(aten.div.Tensor, terms, total)
        else:
            result = emit(aten.sub.Tensor, shifted, emit(aten.log.default, total))
        return emit(
            aten._to_copy.default, result, dtype=dtype, memory_format=torch.contiguous_format
        )

    # A row of no elements has no maximum.
    if not any(isinstance(n, int) and n == 0 for n in node.meta["val"].shape):
        replace(node, write)
