"""Writes one of AOTAutograd's FX graphs as a kfuse graph in the aten dialect."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from kfuse import _native
from kfuse._graph import Graph
from kfuse.torch import _mutation, _ops
from kfuse.torch._attributes import Attributes, Message
from kfuse.torch._partition import is_as_written
from kfuse.torch._scalars import WORD_MAX, HostScalars
from kfuse.torch._sizes import Check, Symbols, expression
from kfuse.torch._values import DTYPES, Value, Values

# What orders strides that have no example value.
_TYPICAL_SIZE = 4096


@dataclass(frozen=True)
class Assumptions:
    """What a plan may not assume, because a call has shown it to be false."""

    # The names of inputs whose addresses need not be multiples of 16.
    unaligned: frozenset[str] = frozenset()
    # PyTorch's symbols that left the range of a kfuse symbol, and expressions that left a SIZE's.
    excluded: frozenset[Any] = frozenset()
    # The names of inputs that are copied first, since their addresses may split an element.
    copied: frozenset[str] = frozenset()
    # No input is written to, since its memory may be another argument's.
    keeps_inputs: bool = False


@dataclass(frozen=True)
class Role:
    """What autograd makes of a graph's tensors."""

    # A result may be saved for a backward pass, and so may not lie in an input.
    saves_results: bool = False
    # The names of the inputs that nothing needs after the call.
    donated: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Op:
    """How PyTorch runs the nodes of one name, given their attributes as keywords."""

    run: Callable[..., Any]
    is_collective: bool
    # Each operand must have a storage of its own, as a tensor that PyTorch allocated does.
    reads_storage: bool


class Translation:
    """A graph's nodes, and what is needed to bind its inputs and to run its external steps.

    Raises kfuse.Error with UNIMPLEMENTED for a graph that is not functional. One that `is_exported`
    may have its external steps run by another framework, and so gives them their operands plainly.
    """

    def __init__(
        self,
        module: fx.GraphModule,
        place: torch.device,
        assumed: Assumptions,
        disabled_ops: frozenset[str] = frozenset(),
        is_exported: bool = False,
        role: Role = Role(),
    ) -> None:
        self._is_exported = is_exported
        self._disabled_ops = disabled_ops
        placeholders = module.graph.find_nodes(op="placeholder")
        attributes = [node for node in module.graph.nodes if node.op == "get_attr"]
        self.symbols = Symbols([node.meta.get("val") for node in placeholders], assumed.excluded)
        self._values = Values(module, self.symbols, place)
        self.assumed = assumed
        self._nodes: list[Message] = []

        self.ops: dict[str, Op] = {}
        # A call's arguments are followed by the module's attributes, such as constant tensors.
        self.constants = [operator.attrgetter(node.target)(module) for node in attributes]
        self.arguments = self._values.leaves([*placeholders, *attributes])
        constants = zip(self.arguments[len(placeholders) :], self.constants, strict=True)
        self.scalars = HostScalars(self._values, dict(constants))
        self.attributes = Attributes(self.arguments, self.scalars)
        # The graph's inputs: the tensors, then what is opaque.
        inputs = [value for value in self.arguments if not (value.size or value.is_on_host)]
        self.inputs = sorted(inputs, key=lambda value: value.layout is None)
        # Each input that the program changes, and its new value.
        self.updates: list[tuple[Value, Value]] = []
        # Made before a plan runs, and not as steps of it.
        self.checks: list[Check] = []
        self._communicates = any(map(_ops.is_collective, module.graph.nodes))
        for node in module.graph.nodes:
            if node.op == "call_function" and not self._values.selects_result(node):
                self._add(node)
        # Values and plain Python objects.
        self.results: list[Any] = list(self._values[module.graph.output_node().args[0]])
        returned = [x for x in self.results if isinstance(x, Value)]
        wanted = [*self.scalars.symbols, *returned, *(source for _, source in self.updates)]
        # The scalars that the host computes at each call. They follow the arguments.
        self.computed = self.scalars.computed_among(wanted)
        roots = {value.root for value in returned}
        # Each new value that may take the memory of the input that it updates, and that input.
        self.overwrites = {
            source: target
            for target, source in self.updates
            if target.layout and not (role.saves_results and source.root in roots)
        }
        needed = roots | {value.root for update in self.updates for value in update}
        self.donated = {x for x in self.inputs if x.layout and x.name in role.donated} - needed
        if assumed.keeps_inputs:
            self.overwrites, self.donated = {}, set()

    @property
    def has_effects(self) -> bool:
        return any(node["has_effects"] for node in self._nodes)

    @property
    def symbol_ranges(self) -> dict[str, tuple[int, int]]:
        """The graph's symbols: the sizes, and then the words of the scalars."""
        words = {name: (0, WORD_MAX) for names in self.scalars.symbols.values() for name in names}
        return {**{s.name: (s.low, s.high) for s in self.symbols}, **words}

    @property
    def typical_symbols(self) -> list[int]:
        """A value for each of the graph's symbols: the one that was traced, or for a scalar 0."""
        examples = [value.example for value in self.arguments]
        sizes = [min(max(_typical(s.read(examples)), s.low), s.high) for s in self.symbols]
        return sizes + [0] * (len(self.symbol_ranges) - len(sizes))

    def graph(self, outputs: Sequence[Value]) -> Graph:
        messages: list[Message] = [{"name": v.name, "strides": dense_strides(v)} for v in outputs]
        positions = {value: k for k, value in enumerate(outputs)}
        for source, target in self.overwrites.items():
            if source in positions:
                messages[positions[source]]["overwrites"] = target.name
        symbols = [
            {"name": k, "min": low, "max": high} for k, (low, high) in self.symbol_ranges.items()
        ]
        needs_version_2 = self.scalars.are_used or any("as_written" in x for x in self._nodes)
        return Graph(
            {
                "format_version": 2 if needs_version_2 else 1,
                "dialect_versions": dict.fromkeys(("aten", "prims"), _ops.dialect_version()),
                "symbols": symbols,
                "inputs": [self._input(value) for value in self.inputs],
                "nodes": self._nodes,
                "outputs": messages,
            }
        )

    def _input(self, value: Value) -> Message:
        message: Message = {"name": value.name, "type": _type_of(value)}
        if value in self.donated:
            message["donated"] = True
        if value.layout and value.name in self.assumed.unaligned:
            message["alignment"] = value.example.element_size()
        return message

    def _add(self, node: fx.Node) -> None:
        if _ops.is_input_update(node):
            self.updates.append(self._values[node.args[:2]])
            return
        if node.target is torch.ops.aten._assert_scalar.default:
            condition: Any = fx.node.map_arg(node.args[0], lambda given: given.meta.get("val"))
            if self.symbols.decides(condition):
                self.checks.append(Check(condition.node.expr, str(node.args[1])))
                return
        self._check_functional(node)
        results = self._values.leaves(node)
        if any(value.is_on_host for value in results):
            self.scalars.add(node)
            return
        inputs: list[str] = []
        run, arguments = self._bind(node)
        by_storage = _ops.may_read_storage(node) and not self._is_exported
        attributes = {
            k: self.attributes.encode(x, inputs, by_storage) for k, x in arguments.items()
        }
        name = _ops.name_of(node)
        self.ops[name] = Op(run, _ops.is_collective(node), by_storage)
        is_library_op = _ops.is_library_op(name) and not self._is_exported
        self._nodes.append(
            {
                "op": name,
                "inputs": inputs,
                "outputs": [value.name for value in results],
                "attributes": attributes,
                "result_types": [_type_of(value) for value in results],
                "external": name in self._disabled_ops
                or _compares_in_another_default_dtype(node)
                or (torch.are_deterministic_algorithms_enabled() and _ops.sums_by_atomics(node)),
                # Library calls keep their places among the collectives, whose time they hide.
                "has_effects": _ops.has_effects(node) or (is_library_op and self._communicates),
                **({"donates_results": True} if is_library_op else {}),
                **({"as_written": True} if is_as_written(node) else {}),
            }
        )

    def _check_functional(self, node: fx.Node) -> None:
        if _ops.mutates(node):
            raise _native.Error(f"{node.target} changes a tensor in place", _native.UNIMPLEMENTED)
        if self.updates and not _ops.is_view(node):
            read = {value.root for value in self._values.leaves((node.args, node.kwargs))}
            if any(target in read for target, _ in self.updates):
                message = f"{_ops.name_of(node)} reads an input after it is changed"
                raise _native.Error(message, _native.UNIMPLEMENTED)

    def _bind(self, node: fx.Node) -> tuple[Callable[..., Any], dict[str, Any]]:
        """A function that runs the node, and its arguments by name."""
        args, kwargs = self._values[node.args], self._values[node.kwargs]
        if isinstance(node.target, OpOverload):
            return node.target, _ops.by_name(node.target, args, kwargs)
        if _mutation.is_functionalized(node):
            others = {name: x for name, x in kwargs.items() if name != _mutation.CHANGED}
            leaves, structure = pytree.tree_flatten((args, others))
            changed = {_mutation.CHANGED: kwargs.get(_mutation.CHANGED, [])}
            return _mutation.run, {"leaves": leaves, "structure": structure, **changed}
        leaves, structure = pytree.tree_flatten((args, dict(kwargs)))
        return _apply, {"function": node.target, "leaves": leaves, "structure": structure}


def dense_strides(value: Value) -> tuple[str, ...]:
    """The strides that leave no gaps, with the axes in the order that PyTorch gives them."""
    if value.layout is None:
        return ()
    typical = [_typical(stride) for stride in value.example.stride()]
    strides, product = [""] * len(typical), "1"
    for axis in sorted(range(len(typical)), key=lambda axis: (typical[axis], -axis)):
        strides[axis], size = product, value.layout.shape[axis]
        is_constant = product.isdigit() and size.isdigit()
        product = str(int(product) * int(size)) if is_constant else f"{product} * {size}"
    return tuple(strides)


def _typical(size: int | torch.SymInt) -> int:
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    if hint is None:
        unknown = expression(size)
        hint = unknown.subs(dict.fromkeys(unknown.free_symbols, _TYPICAL_SIZE))
    return int(hint)


def _type_of(value: Value) -> Message:
    if value.layout is None:
        return {"dtype": "OPAQUE"}
    dtype = DTYPES[value.example.dtype]
    return {"dtype": dtype, "shape": value.layout.shape, "strides": value.layout.strides}


def _apply(function: Callable[..., Any], leaves: list[Any], structure: pytree.TreeSpec) -> Any:
    args, kwargs = pytree.tree_unflatten(leaves, structure)
    return function(*args, **kwargs)


def _compares_in_another_default_dtype(node: fx.Node) -> bool:
    """An integer meets a Python float in the default dtype, which the server takes for float32."""
    examples = [x.meta.get("val") if isinstance(x, fx.Node) else x for x in node.args]
    return (
        torch.get_default_dtype() != torch.float32
        and (
            getattr(node.meta.get("val"), "dtype", None) == torch.bool
            or _ops.name_of(node) in ("aten.bucketize.Scalar", "aten.searchsorted.Scalar")
        )
        and any(isinstance(x, float | torch.SymFloat) for x in examples)
        and any(isinstance(x, torch.Tensor) and not x.is_floating_point() for x in examples)
    )
