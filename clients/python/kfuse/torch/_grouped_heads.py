"""Gives attention its keys and values before their heads are repeated, where its kernel takes that.

Models repeat them themselves, since not every kernel does. The copies are several times as large,
and a backward pass would keep them.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch.backends import cuda
from torch.fx.experimental.symbolic_shapes import statically_known_true

from kfuse.torch import _ops
from kfuse.torch._rewriting import evaluate, replace

aten = torch.ops.aten

# For each kernel: its gradient, and PyTorch's test of whether it takes some arguments.
_KERNELS = {
    aten._scaled_dot_product_cudnn_attention.default: (
        aten._scaled_dot_product_cudnn_attention_backward.default,
        cuda.can_use_cudnn_attention,
    ),
    aten._scaled_dot_product_flash_attention.default: (
        aten._scaled_dot_product_flash_attention_backward.default,
        cuda.can_use_flash_attention,
    ),
}
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
# The kernels move so many elements at a time.
_VECTOR = 8


def share_repeated_heads(module: fx.GraphModule) -> None:
    """Changes an inference graph, or a joint one."""
    attentions = [node for node in module.graph.nodes if node.target in _KERNELS]
    if sum(map(_share, attentions)):
        module.recompile()


def _share(attention: Any) -> bool:
    gradient_op, takes = _KERNELS[attention.target]
    repeated = attention.args[1:3]
    sources = list(map(_before_repeat, repeated))
    if None in sources or not takes(_parameters(attention, sources)):
        return False
    gradients = [
        x for x in repeated[0].users if x.target is gradient_op and x.args[2:4] == repeated
    ]
    sums = [_sums_over_groups(gradient, sources) for gradient in gradients]
    if None in sums:
        return False
    attention.args = (attention.args[0], *sources, *attention.args[3:])
    for gradient, picks in zip(gradients, sums, strict=True):
        gradient.args = (*gradient.args[:2], *sources, *gradient.args[4:])
        gradient.meta["val"] = evaluate(gradient)
        for pick, total in (picks or {}).items():
            pick.meta["val"] = evaluate(pick)
            _replace_sum(total, pick)
    for copy in dict.fromkeys(repeated):
        _erase_unused(copy)
    return True


def _operand_of(node: Any, *ops: Any) -> Any:
    return node.args[0] if node is not None and node.target in ops else None


def _equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(
        statically_known_true(m == n) for m, n in zip(a, b, strict=True)
    )


def _before_repeat(node: fx.Node) -> Any:
    """The [batch, heads, positions, width] of which it has each head several times in a row."""
    expanded = _operand_of(_operand_of(node, *_RESHAPES), aten.clone.default)
    opened = _operand_of(expanded, aten.expand.default)
    while _operand_of(opened, aten.slice.Tensor, aten.alias.default) and _equal(
        opened.meta["val"].shape, opened.args[0].meta["val"].shape
    ):
        opened = opened.args[0]
    source = _operand_of(opened, aten.unsqueeze.default)
    if source is None or source.meta["val"].dim() != 4 or opened.args[1] not in (2, -3):
        return None
    batch, heads, *rest = source.meta["val"].shape
    repeats = expanded.meta["val"].shape[-3]
    *outer, inner = source.meta["val"].stride()
    is_repeat = _equal(expanded.meta["val"].shape, (batch, heads, repeats, *rest)) and _equal(
        node.meta["val"].shape, (batch, heads * repeats, *rest)
    )
    is_aligned = _equal([inner, *(stride % _VECTOR for stride in outer)], [1, 0, 0, 0])
    return source if is_repeat and is_aligned else None


def _parameters(attention: Any, sources: list[Any]) -> Any:
    given = _ops.by_name(attention.target, attention.args, attention.kwargs)
    query, key, value = (x.meta["val"] for x in (given["query"], *sources))
    bias = given.get("attn_bias") and given["attn_bias"].meta["val"]
    dropout, is_causal = given.get("dropout_p", 0.0), given.get("is_causal", False)
    return cuda.SDPAParams(query, key, value, bias, dropout, is_causal, True)


def _sums_over_groups(gradient: fx.Node, sources: list[Any]) -> dict[Any, Any] | None:
    """For the nodes that pick the gradients of keys and values, the sums that alone use them."""
    sums = {}
    for pick in gradient.users:
        position: Any = pick.args[1]
        if pick.target is not operator.getitem or position == 0 or not pick.users:
            continue
        view, *others = pick.users
        if others or view.target not in _RESHAPES or len(view.users) != 1:
            return None
        (total,) = view.users
        batch, heads, *rest = sources[position - 1].meta["val"].shape
        if not (
            total.target is aten.sum.dim_IntList
            and total.args[1:] == ([2], True)
            and _equal(total.meta["val"].shape, (batch, heads, 1, *rest))
            and total.meta["val"].is_contiguous()
        ):
            return None
        sums[pick] = total
    return sums


def _replace_sum(total: Any, pick: fx.Node) -> None:
    view = total.args[0]
    dense = {"memory_format": torch.contiguous_format}
    replace(
        total, lambda emit: emit(aten.clone.default, emit(aten.unsqueeze.default, pick, 2), **dense)
    )
    view.graph.erase_node(view)


def _erase_unused(copy: Any) -> None:
    while not copy.users:
        operand = copy.args[0]
        copy.graph.erase_node(copy)
        copy = operand
