"""Hands flex_attention to the Triton kernels that PyTorch has for it, in both passes.

Called as traced, it would hold every score in memory. Only TorchInductor makes those kernels.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from kfuse.torch._reports import warn_once

_NAMES = ("flex_attention", "flex_attention_backward")


def compile_flex_attention(module: fx.GraphModule) -> None:
    nodes = [
        node
        for node in module.graph.nodes
        if isinstance(node.target, torch._ops.HigherOrderOperator)
        and node.target.__name__ in _NAMES
    ]
    for node in nodes:
        bodies = [x for x in node.all_input_nodes if _is_body(module, x)]
        operands = [x for x in node.all_input_nodes if x not in bodies]
        try:
            node.target = _kernel_for(module, node, bodies, operands)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            warn_once("flex", f"flex_attention runs unfused, in quadratic memory: {cause}")
            continue
        node.args, node.kwargs = tuple(operands), {}
        for body in bodies:
            if not body.users:
                module.graph.erase_node(body)
    if nodes:
        module.recompile()


def _is_body(module: fx.GraphModule, node: Any) -> bool:
    """Whether the node is the graph of a score_mod or of a mask_mod."""
    return node.op == "get_attr" and isinstance(
        operator.attrgetter(node.target)(module), fx.GraphModule
    )


def _kernel_for(
    module: fx.GraphModule, node: Any, bodies: list[fx.Node], operands: list[fx.Node]
) -> Callable[..., Any]:
    """A function of the operands, with the node's name and results."""
    # This import takes seconds.
    from torch._inductor import standalone_compile

    graph = fx.Graph()
    copies = {operand: graph.placeholder(operand.name) for operand in operands}
    for operand, copy in copies.items():
        copy.meta["val"] = operand.meta["val"]
    copies.update((body, graph.node_copy(body)) for body in bodies)
    call = graph.node_copy(node, copies.__getitem__)

    picks = list(_picks(node))
    copies[node] = call
    for pick, _ in picks:
        copies[pick] = graph.node_copy(pick, copies.__getitem__)
    used = {pick: path for pick, path in picks if isinstance(pick.meta["val"], torch.Tensor)}
    graph.output(tuple(copies[pick] for pick in used))
    graph.eliminate_dead_code()
    paths = list(used.values())
    leaves, structure = pytree.tree_flatten_with_path(node.meta["val"])
    every_path = [path for path, _ in leaves]
    examples = [operand.meta["val"] for operand in operands]
    compiled = standalone_compile(
        fx.GraphModule(module, graph), examples, dynamic_shapes="from_tracing_context", aot=True
    )

    def kernel(*arguments: Any) -> Any:
        tensors = dict(zip(paths, compiled(*arguments), strict=True))
        return pytree.tree_unflatten(map(tensors.get, every_path), structure)

    kernel.__name__ = node.target.name()
    return kernel


def _picks(node: fx.Node, path: pytree.KeyPath = ()) -> Iterator[tuple[fx.Node, pytree.KeyPath]]:
    """The nodes that take its nested results apart. A result that none takes may have no kernel."""
    for user in node.users:
        if user.target is operator.getitem:
            position: Any = user.args[1]
            inner = (*path, pytree.SequenceKey(position))
            yield user, inner
            yield from _picks(user, inner)
