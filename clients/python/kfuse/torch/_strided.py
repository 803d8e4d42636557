"""Writes as_strided as plain views, where it only gives a dense tensor's elements another shape.

PyTorch's own ops use it so, as a global pool of a channels-last image does. Any other use reads the
storage, and is left to PyTorch.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from kfuse.torch import _ops
from kfuse.torch._rewriting import Emit, replace

aten = torch.ops.aten


def write_reshapes_as_views(module: fx.GraphModule) -> None:
    ops = (aten.as_strided.default, aten.as_strided_scatter.default)
    nodes = [node for node in module.graph.nodes if node.target in ops]
    for node in nodes:
        _rewrite(node, _ops.by_name(node.target, node.args, node.kwargs))
    if nodes:
        module.recompile()


def _rewrite(node: fx.Node, arguments: dict[str, Any]) -> None:
    x, size = arguments["self"], arguments["size"]
    examples: Any = fx.node.map_arg(arguments, lambda given: given.meta["val"])
    tensor, offset = examples["self"], examples.get("storage_offset")
    stored = _dense_order(tensor.shape, tensor.stride())
    asked = _dense_order(examples["size"], examples["stride"])
    if (
        stored is None
        or asked is None
        or not statically_known_true(tensor.numel() == math.prod(examples["size"]))
        or not (offset is None or _starts_at(x, offset))
    ):
        return

    def read(emit: Emit) -> fx.Node:
        return _reshaped(emit, x, stored, size, asked)

    def scatter(emit: Emit) -> fx.Node:
        shape = [
            n if isinstance(n, int) else emit(aten.sym_size.int, x, axis)
            for axis, n in enumerate(tensor.shape)
        ]
        copy = emit(aten.permute.default, arguments["src"], asked)
        copy = emit(aten.clone.default, copy, memory_format=torch.contiguous_format)
        return _reshaped(emit, copy, range(len(asked)), shape, stored)

    if "src" not in arguments:
        replace(node, read)
    elif examples["src"].dtype == tensor.dtype:
        replace(node, scatter)


def _reshaped(
    emit: Emit, x: fx.Node, order: Sequence[int], size: Sequence[Any], new_order: Sequence[int]
) -> fx.Node:
    """The elements of x as they lie in memory, in a shape whose axes lie in `new_order`."""
    in_memory = emit(aten.permute.default, x, list(order))
    viewed = emit(aten.view.default, in_memory, [size[axis] for axis in new_order])
    return emit(aten.permute.default, viewed, [new_order.index(k) for k in range(len(size))])


def _dense_order(shape: Sequence[Any], strides: Sequence[Any]) -> list[int] | None:
    """The axes from the outermost, if the strides are known to leave no gaps and no overlap."""
    order = [axis for axis, n in enumerate(shape) if statically_known_true(n == 1)]
    left, inner = [axis for axis in range(len(shape)) if axis not in order], 1
    while left:
        axis = next((k for k in left if statically_known_true(strides[k] == inner)), None)
        if axis is None:
            return None
        left.remove(axis)
        order.insert(0, axis)
        inner *= shape[axis]
    return order


def _starts_at(x: fx.Node, offset: Any) -> bool:
    """An input's offset in its storage is not guarded, and so is never known."""
    owner: Any = x
    while _ops.is_view(owner):
        owner = owner.args[0]
    is_made_here = owner.op == "call_function" and isinstance(owner.target, torch._ops.OpOverload)
    return is_made_here and bool(statically_known_true(x.meta["val"].storage_offset() == offset))
