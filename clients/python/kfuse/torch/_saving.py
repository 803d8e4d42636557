"""Rewrites a joint graph so that the partitioner can save less of it."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import must_recompute
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from kfuse.torch import _ops
from kfuse.torch._rewriting import Emit, call, replace, with_ancestors

aten = torch.ops.aten

# Each product, and where its left operand stands among its arguments.
_PRODUCTS = {aten.addmm.default: 1, aten.mm.default: 0}
# The most ops that an activation may have, views and casts included.
_LONGEST_ACTIVATION = 32
_MAX_POOL_GRADIENTS = {
    aten.max_pool2d_with_indices_backward.default: 2,
    aten.max_pool3d_with_indices_backward.default: 3,
}
# Gradients that take the forward op's operand only for its shape.
_SHAPE_READERS = (
    *_MAX_POOL_GRADIENTS,
    aten._adaptive_avg_pool2d_backward.default,
    aten._adaptive_avg_pool3d_backward.default,
    aten.adaptive_max_pool2d_backward.default,
    aten.adaptive_max_pool3d_backward.default,
    aten.avg_pool2d_backward.default,
    aten.avg_pool3d_backward.default,
    aten.nll_loss2d_backward.default,
    aten.nll_loss_backward.default,
)


def save_less(joint: fx.GraphModule, forward_count: int) -> None:
    """The first `forward_count` of its results are those of the forward pass."""
    for node in list(joint.graph.nodes):
        if node.target is aten.detach.default:
            # Autograd detaches each result that it saves, and the partitioner repeats no detach.
            node.target = aten.alias.default
        elif node.target is aten._log_softmax.default or (
            node.target is aten._softmax.default and must_recompute(node)
        ):
            _write_out_softmax(node)
        elif node.target is torch.ops.kfuse.random_bits.default:
            _draw_mask_again(node)
        elif node.target in _MAX_POOL_GRADIENTS:
            _narrow_positions(node)
        if node.target in _SHAPE_READERS:
            _pass_shape_alone(node)
    results = tree_leaves(joint.graph.output_node().args)[:forward_count]
    forward = with_ancestors(x for x in results if isinstance(x, fx.Node))
    for node in joint.graph.nodes:
        if node in forward and node.target in _PRODUCTS:
            _activate_again(node.args[_PRODUCTS[node.target]], forward)


def _activate_again(operand: Any, forward: set[fx.Node]) -> None:
    """Saves no product's operand that is a pointwise function of results which are saved anyway.

    That is an MLP's activation. The kernel that gives its gradient reads those results, and writes
    it once more. A ReLU is left alone, since its gradient needs no more than its result.
    """
    cone: set[fx.Node] = set()
    sources: set[fx.Node] = set()
    pending = [operand]
    while pending:
        node = pending.pop()
        if node.target in _PRODUCTS:
            sources.add(node)
        elif not _is_elementwise(node) or len(cone) == _LONGEST_ACTIVATION:
            return
        elif node not in cone:
            cone.add(node)
            pending += [
                x for x in node.all_input_nodes if isinstance(x.meta.get("val"), torch.Tensor)
            ]
    result = operand
    while _ops.is_view(result) or result.target is aten._to_copy.default:
        result = result.args[0]
    inner = with_ancestors([result], within=cone | sources) - {result}
    needed = [x for x in inner if _reaches_backward(x, forward)]
    if sources and sources <= with_ancestors(needed, within=cone | sources):
        for node in _views_of(cone):
            node.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)


def _is_elementwise(node: fx.Node) -> bool:
    is_pointwise = isinstance(node.target, OpOverload) and torch.Tag.pointwise in node.target.tags
    is_pick = node.target is operator.getitem and _ops.is_view(node.all_input_nodes[0])
    return is_pointwise or is_pick or _ops.is_view(node) or node.target is aten._to_copy.default


def _views_of(nodes: Iterable[fx.Node]) -> list[fx.Node]:
    found = list(nodes)
    for node in found:
        found += filter(_ops.is_view, node.users)
    return found


def _reaches_backward(node: fx.Node, forward: set[fx.Node]) -> bool:
    users = (user for view in _views_of([node]) for user in view.users)
    return any(
        user not in forward
        and isinstance(user.meta.get("val"), torch.Tensor)
        and not _ops.is_view(user)
        for user in users
    )


def _pass_shape_alone(node: Any) -> None:
    gradient, x = node.args[:2]
    with node.graph.inserting_before(node):
        shape = [
            n if isinstance(n, int) else call(node.graph, aten.sym_size.int, x, axis)
            for axis, n in enumerate(x.meta["val"].shape)
        ]
        node.update_arg(1, call(node.graph, aten.new_zeros.default, gradient, shape))


def _narrow_positions(node: Any) -> None:
    """A pool's positions within a plane come as 64 bits, and mostly fit 16."""
    plane = math.prod(node.args[1].meta["val"].shape[-_MAX_POOL_GRADIENTS[node.target] :])
    positions = node.args[-1]
    for dtype in (torch.int8, torch.int16, torch.int32):
        if statically_known_true(plane <= torch.iinfo(dtype).max):
            with node.graph.inserting_after(positions):
                narrow = call(node.graph, aten._to_copy.default, positions, dtype=dtype)
            with node.graph.inserting_before(node):
                wide = call(node.graph, aten._to_copy.default, narrow, dtype=torch.int64)
            node.update_arg(len(node.args) - 1, wide)
            return


def _draw_mask_again(bits: fx.Node) -> None:
    """Dropout's mask comes from its seed at less cost than from memory."""
    tests = [user for user in bits.users if user.target is aten.lt.Scalar]
    masks = [user for test in tests for user in test.users if user.target is aten.copy.default]
    if masks and all(mask.meta["val"].dtype == torch.bool for mask in masks):
        blanks: list[Any] = [mask.args[0] for mask in masks]
        for node in (bits, *tests, *masks, *blanks):
            node.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)


def _write_out_softmax(node: fx.Node) -> None:
    """The op's operand and one sum a row are then saved, and not the whole result."""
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
