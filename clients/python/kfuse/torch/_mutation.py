"""Lets a custom op change its argument in place, where nothing needs the old value.

AOTAutograd makes such an op functional: it clones what the op changes, and returns the clones.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2_dense
from torch.utils import _pytree as pytree

from kfuse.torch import _tensors

# The attribute of a node that lists what it changes. Its last results are their new values.
CHANGED = "_all_bases"


def is_functionalized(node: fx.Node) -> bool:
    return node.target is torch.ops.higher_order.auto_functionalized_v2


def run(
    leaves: list[Any], structure: pytree.TreeSpec, in_place: Sequence[int] = (), **changed: Any
) -> Any:
    """`in_place` has the positions of the changed tensors that need no clone."""
    (op,), kwargs = pytree.tree_unflatten(leaves, structure)
    cloned = tuple(k for k in range(len(changed[CHANGED])) if k not in in_place)
    return auto_functionalized_v2_dense(op, cloned, **kwargs, **changed)


def overlapping(arguments: Iterable[Any]) -> set[int]:
    """The addresses of the tensors whose memory may meet that of another."""
    spans = sorted(
        (x.data_ptr(), x.data_ptr() + _tensors.bytes_spanned(x))
        for x in arguments
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.numel()
    )
    found: set[int] = set()
    furthest = (0, 0)
    for start, end in spans:
        if start < furthest[1]:
            found |= {start, furthest[0]}
        if end > furthest[1]:
            furthest = (start, end)
    return found
