"""PyTorch's symbolic integers as a graph's symbols and SIZE texts."""

import bisect
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.fx.experimental.symbolic_shapes import is_nested_int
from torch.utils._sympy import functions
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

_MAX_SYMBOL = 2**48
# No part of a SIZE may reach this. Python's integers do not wrap, and a kernel's do.
_MAX_INTEGER = 2**62
# What stands for a symbol that has no example value.
_TYPICAL_SIZE = 4096

# For each kind of expression: what opens it, and what stands between two operands.
_SPELLINGS = (
    (sympy.Add, "(", " + "),
    (sympy.Mul, "(", " * "),
    (functions.FloorDiv, "(", " // "),
    ((sympy.Mod, functions.Mod, functions.PythonMod), "(", " % "),
    ((sympy.Min, functions.Min), "min(", ", "),
    ((sympy.Max, functions.Max), "max(", ", "),
)


@dataclass(frozen=True)
class Symbol:
    name: str
    low: int
    high: int
    # Finds the value among the arguments of a call.
    read: Callable[[Sequence[Any]], int]


@dataclass(frozen=True)
class Check:
    """What torch._check asks of the symbols."""

    condition: Any
    message: str


def is_integer(example: object) -> bool:
    """A jagged tensor's ragged size is a SymInt too, and has no value."""
    is_int = isinstance(example, int | torch.SymInt) and not isinstance(example, bool)
    return is_int and not is_nested_int(example)  # type: ignore[arg-type]


def expression(size: int | torch.SymInt) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def typical_value(size: int | torch.SymInt) -> int:
    """The one that was traced, with no guard on it."""
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    if hint is None:
        unknown = expression(size)
        hint = unknown.subs(dict.fromkeys(unknown.free_symbols, _TYPICAL_SIZE))
    return int(hint)


class Symbols:
    """The symbols that a call's arguments give values to.

    No SIZE holds a symbol or an expression that is `excluded`.
    """

    def __init__(self, examples: Sequence[object], excluded: frozenset[Any]) -> None:
        self._excluded = excluded
        self.by_expression: dict[Any, Symbol] = {}
        # The sums, products and powers that have been spelled, and their texts.
        self._growing: dict[Any, str] = {}
        # The symbols that TorchDynamo guards to equal an expression over others, and its text.
        self._derived: dict[Any, str] = {}
        guards = []
        for size, read in _sources(examples):
            symbol, guards = expression(size), size.node.shape_env.guards
            if not symbol.is_Symbol or symbol in excluded or symbol in self.by_expression:
                continue
            bounds = size.node.shape_env.bound_sympy(symbol)
            low, high = max(bounds.lower, 0), min(bounds.upper, _MAX_SYMBOL)
            if low <= high:
                name = f"s{len(self.by_expression)}"
                self.by_expression[symbol] = Symbol(name, int(low), int(high), read)
        for guard in guards:
            if isinstance(guard.expr, sympy.Eq):
                self._narrow(guard.expr.lhs - guard.expr.rhs)
                self._derive(*guard.expr.args)
                self._derive(*reversed(guard.expr.args))

    def _narrow(self, zero: Any) -> None:
        """Trims the range of a lone symbol to where the expression can be 0.

        So the server sees that x[::3] has one row, and broadcasts, when TorchDynamo guards that.
        """
        if len(zero.free_symbols) != 1 or self.spell(zero) is None:
            return
        (found,) = zero.free_symbols
        symbol = self.by_expression[found]

        def may_hold(low: int, high: int) -> bool:
            return 0 in bound_sympy(zero, {found: ValueRanges(low, high)})

        numbers = range(symbol.low, symbol.high + 1)
        first = bisect.bisect(numbers, False, key=lambda n: may_hold(symbol.low, n))
        end = bisect.bisect(numbers, False, key=lambda n: not may_hold(n, symbol.high))
        self.by_expression[found] = replace(symbol, low=numbers[first], high=numbers[end - 1])

    def _derive(self, symbol: Any, value: Any) -> None:
        """The server can tell that two sizes are equal only if they are spelled alike."""
        is_free = symbol in self.by_expression and symbol not in self._derived
        if is_free and symbol not in value.free_symbols and (text := self.spell(value)):
            self._derived[symbol] = text

    def __iter__(self) -> Iterator[Symbol]:
        return iter(self.by_expression.values())

    def sizes_at(self, numbers: Sequence[int]) -> "Sizes":
        return Sizes({symbol.name: number for symbol, number in zip(self, numbers, strict=True)})

    def out_of_range(self, numbers: Sequence[int]) -> frozenset[Any]:
        """The symbols and the expressions that no plan can hold, at these values of the symbols."""
        sizes = self.sizes_at(numbers)
        outside = [x for x, s in self.by_expression.items() if not s.low <= sizes[s.name] <= s.high]
        return frozenset(
            outside or (x for x, text in self._growing.items() if abs(sizes[text]) >= _MAX_INTEGER)
        )

    def decides(self, condition: object) -> bool:
        """Whether the condition is a SymBool that follows from the symbols' values alone."""
        if not isinstance(condition, torch.SymBool):
            return False
        return bool(condition.node.expr.free_symbols <= self.by_expression.keys())

    def enforce(self, checks: Iterable[Check], numbers: Sequence[int]) -> None:
        values = dict(zip(self.by_expression, map(sympy.Integer, numbers), strict=True))
        for check in checks:
            if not check.condition.xreplace(values):
                raise RuntimeError(check.message)

    def spell(self, size: Any) -> str | None:
        """An expression as a SIZE, or None if it depends on data or is no integer arithmetic."""
        if size.is_Integer:
            return str(size) if abs(int(size)) < _MAX_INTEGER else None
        if size in self._excluded:
            return None
        if size in self._derived:
            return self._derived[size]
        if size.is_Symbol:
            return self.by_expression[size].name if size in self.by_expression else None
        text = self._spell_operation(size)
        if text and (size.is_Add or size.is_Mul or size.is_Pow):
            self._growing[size] = text
        return text

    def _spell_operation(self, size: Any) -> str | None:
        if size.is_Pow and size.exp.is_Integer and size.exp > 0:
            return self._join("(", " * ", [size.base] * int(size.exp))
        for kind, opener, separator in _SPELLINGS:
            if isinstance(size, kind):
                return self._join(opener, separator, size.args)
        return None

    def spell_all(self, sizes: Iterable[Any]) -> tuple[str, ...] | None:
        texts = [self.spell(size) for size in sizes]
        return None if None in texts else tuple(filter(None, texts))

    def _join(self, opener: str, separator: str, operands: Iterable[Any]) -> str | None:
        texts = self.spell_all(operands)
        if texts is None:
            return None
        return functools.reduce(lambda a, b: f"{opener}{a}{separator}{b})", texts)


class Sizes(dict[str, int]):
    """The values of SIZE texts, which are also Python expressions, for one value of each symbol."""

    def __init__(self, symbols: dict[str, int]) -> None:
        self._symbols = symbols

    def __missing__(self, text: str) -> int:
        value = self[text] = int(eval(text, {}, self._symbols))
        return value

    def of(self, texts: Iterable[str]) -> tuple[int, ...]:
        return tuple(self[text] for text in texts)


def _sources(examples: Sequence[object]) -> Iterator[tuple[torch.SymInt, Callable[..., int]]]:
    for position, example in enumerate(examples):
        if isinstance(example, torch.SymInt) and is_integer(example):
            yield example, operator.itemgetter(position)
        elif isinstance(example, torch.Tensor) and example.layout == torch.strided:
            for axis, (size, stride) in enumerate(
                zip(example.shape, example.stride(), strict=True)
            ):
                if isinstance(size, torch.SymInt):
                    yield size, functools.partial(_size_of, position, axis)
                if isinstance(stride, torch.SymInt):
                    yield stride, functools.partial(_stride_of, position, axis)


def _size_of(position: int, axis: int, arguments: Sequence[torch.Tensor]) -> int:
    return arguments[position].size(axis)


def _stride_of(position: int, axis: int, arguments: Sequence[torch.Tensor]) -> int:
    return arguments[position].stride(axis)
