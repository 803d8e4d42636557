"""Pickles that may hold PyTorch's ops and FX graphs.

FX's own pickle of a graph traces its code again, which runs each op that has no tensor operand.
"""

import functools
import io
import operator
import pickle
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.utils import _pytree as pytree

# What a checkpoint's graph is told by, beside its nodes.
_MODULE_META = ("_checkpoint_context_fn",)
_Value = TypeVar("_Value")


def dumps(*values: object) -> bytes:
    """One unpickler loads the objects in turn, and they share what they shared."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    for value in values:
        pickler.dump(value)
    return file.getvalue()


class Packed(Generic[_Value]):
    """A value that stays bytes after it is unpickled, until it is first needed."""

    def __init__(self, value: _Value) -> None:
        self.value = value
        self.is_original = True

    def __getstate__(self) -> bytes:
        return dumps(self.value) if self.is_original else self._bytes

    def __setstate__(self, state: bytes) -> None:
        self._bytes = state
        self.is_original = False

    @functools.cached_property
    def value(self) -> _Value:
        value: _Value = pickle.loads(self._bytes)
        return value


@dataclass(frozen=True, slots=True)
class _Use:
    """Stands for the node at this position."""

    position: int


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, HigherOrderOperator):
            return _op_named, (f"higher_order.{x.__name__}",)
        if isinstance(x, OpOverload | OpOverloadPacket):
            return _op_named, (str(x),)
        if isinstance(x, fx.GraphModule):
            return _module_of, _parts_of(x)
        if isinstance(x, pytree.TreeSpec):
            # A TreeSpec's own pickle warns of a class that is deprecated.
            return pytree.tree_structure, (pytree.tree_unflatten([0] * x.num_leaves, x),)
        return NotImplemented


def _op_named(name: str) -> Any:
    return operator.attrgetter(name)(torch.ops)


def _parts_of(module: fx.GraphModule) -> tuple[Any, ...]:
    uses: dict[fx.Node, Any] = {node: _Use(k) for k, node in enumerate(module.graph.nodes)}
    nodes = [
        (x.op, x.target, *fx.node.map_arg((x.args, x.kwargs), uses.__getitem__), x.name)
        for x in uses
    ]
    named = (str(x.target) for x in uses if x.op in ("get_attr", "call_module"))
    attributes = {name: operator.attrgetter(name)(module) for name in named}
    return nodes, attributes, {k: module.meta[k] for k in _MODULE_META if k in module.meta}


def _module_of(
    nodes: list[Any], attributes: dict[str, Any], meta: dict[str, Any]
) -> fx.GraphModule:
    graph = fx.Graph()
    made: list[fx.Node] = []
    for op, target, args, kwargs, name in nodes:
        arguments: Any = fx.node.map_aggregate(
            (args, kwargs), lambda x: made[x.position] if isinstance(x, _Use) else x
        )
        made.append(graph.create_node(op, target, arguments[0], arguments[1], name))
    module = fx.GraphModule(attributes, graph)
    module.meta.update(meta)
    return module
