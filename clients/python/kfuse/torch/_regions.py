"""Inlines the bodies of torch.compiler.nested_compile_region, which would be opaque calls.

They then fuse with their neighbours. Equal bodies give equal kernels, which compile once.
"""

import operator
from typing import Any

import torch
from torch import fx


def inline_regions(module: fx.GraphModule) -> None:
    """Changes a graph that TorchDynamo captured, and the graphs within it."""
    for child in module.children():
        if isinstance(child, fx.GraphModule):
            inline_regions(child)
    calls = module.graph.find_nodes(
        op="call_function", target=torch.ops.higher_order.invoke_subgraph
    )
    for call in calls:
        if all(user.target is operator.getitem for user in call.users):
            _inline(module, call)
    if calls:
        module.recompile()


def _inline(module: fx.GraphModule, call: Any) -> None:
    graph = module.graph
    reference, _, *operands = call.args
    body = operator.attrgetter(reference.target)(module)
    copies = dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
    with graph.inserting_before(call):
        results: Any = graph.graph_copy(body.graph, copies)
    for original, copy in copies.items():
        if original.op in ("get_attr", "call_module"):
            copy.target = f"{reference.target}.{original.target}"
    for user in list(call.users):
        user.replace_all_uses_with(results[user.args[1]])
        graph.erase_node(user)
    graph.erase_node(call)
    if not reference.users:
        graph.erase_node(reference)
