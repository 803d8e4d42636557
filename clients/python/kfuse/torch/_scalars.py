"""The numbers and the tensors of one element that a graph holds on the host.

They are computed there before the plan runs, exactly as eager computes them. Their bits then reach
the kernels as arguments, so a plan serves every value.
"""

import ctypes
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from kfuse.torch._values import DTYPES, Value, Values

WORD_MAX = 2**32 - 1

_FORMATS = {torch.bool: "?", torch.int64: "q", torch.float64: "d"}


class HostScalars:
    """Finds a graph's scalars as its nodes are translated, and then computes them at each call."""

    def __init__(self, values: Values, constants: dict[Value, Any]) -> None:
        self._values = values
        # The scalars that no call can change.
        self._constants = {value: x for value, x in constants.items() if value.is_on_host}
        self._nodes: dict[Value, fx.Node] = {}
        # An optimizer's step repeats its arithmetic on the learning rate for each tensor.
        self._first_by_call: dict[object, Value] = {}
        self._first_equal: dict[Value, Value] = {}
        # Each scalar that the plan takes, and the names of the symbols that hold its words.
        self.symbols: dict[Value, list[str]] = {}
        self.are_used = False

    def add(self, node: fx.Node) -> None:
        """Takes a node that the host computes."""
        value = self._values[node]
        self._nodes[value] = node
        leaves, structure = pytree.tree_flatten(self._values[node.args, node.kwargs])
        call = node.target, str(structure), *map(self._identity_of, leaves)
        self._first_equal[value] = self._first_by_call.setdefault(call, value)
        if all(x in self._constants for x in leaves if isinstance(x, Value)):
            given = [self._constants[x] if isinstance(x, Value) else x for x in leaves]
            args, kwargs = pytree.tree_unflatten(given, structure)
            with _disable_current_modes(), unset_fake_temporarily():
                self._constants[value] = node.target(*args, **kwargs)  # type: ignore[operator]

    def _identity_of(self, leaf: object) -> object:
        if isinstance(leaf, Value):
            return leaf.size or self._first_equal.get(leaf, leaf)
        return repr(leaf)

    def message(self, value: Value) -> dict[str, Any]:
        """A kfuse.v1.Scalar."""
        self.are_used = True
        dtype = value.dtype
        if value in self._constants:
            with _disable_current_modes(), unset_fake_temporarily():
                words = [str(word) for word in word_reader(value)(self._constants[value])]
        else:
            first, count = len(self.symbols), 2 if dtype.itemsize == 8 else 1
            names = [f"scalar{first}_{k}" for k in range(count)]
            words = self.symbols.setdefault(self._first_equal.get(value, value), names)
        return {"dtype": DTYPES[dtype], "words": words, "is_tensor": value.is_tensor}

    def computed_among(self, values: Iterable[Value]) -> list[Value]:
        return [value for value in dict.fromkeys(values) if value in self._nodes]

    def program(self, arguments: Sequence[Value], wanted: Sequence[Value]) -> fx.GraphModule:
        """The function from the arguments and the sizes of a call to the scalars `wanted`."""
        graph = fx.Graph()
        given, sizes = graph.placeholder("arguments"), graph.placeholder("sizes")
        positions = {value: k for k, value in enumerate(arguments)}
        needed = set(wanted)
        for value, node in reversed(self._nodes.items()):
            if value in needed:
                needed.update(self._values.leaves(node.all_input_nodes))
        copies: dict[Value, fx.Node] = {}

        def copy_of(node: fx.Node) -> fx.Node:
            value = self._values[node]
            if value not in copies:
                where = (sizes, value.size) if value.size else (given, positions[value])
                copies[value] = graph.call_method("__getitem__", where)
            return copies[value]

        for value, node in self._nodes.items():
            if value in needed:
                copies[value] = graph.node_copy(node, copy_of)
        graph.output([copies[value] for value in wanted])
        return fx.GraphModule({}, graph)


def from_words(dtype: torch.dtype, words: Sequence[int], is_tensor: bool) -> Any:
    data = struct.pack(f"{len(words)}I", *words)
    if not is_tensor:
        return struct.unpack_from(_FORMATS[dtype], data)[0]
    return torch.frombuffer(bytearray(data), dtype=dtype)[0]


def word_reader(value: Value) -> Callable[[Any], Sequence[int]]:
    """The reader raises struct.error for an integer past 64 bits."""
    dtype = value.dtype
    words = struct.Struct({1: "B", 2: "H", 4: "I", 8: "2I"}[dtype.itemsize]).unpack
    if value.is_tensor:
        return lambda x: words(ctypes.string_at(x.data_ptr(), dtype.itemsize))
    pack = struct.Struct(_FORMATS[dtype]).pack
    return lambda number: words(pack(number))
