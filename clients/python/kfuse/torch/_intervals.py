"""Bounds how far rounding can take each element of an eager computation.

Beside each tensor goes an interval for each element, in float64 on the CPU. It holds the exact
value and that of every right kernel, whatever the order of its sums. NaN stands for any value, and
is what an op without a rule gives. So the bounds hold for all ops, and are tight for common ones.
"""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kfuse.torch import _matching, _ops

_Arguments = dict[str, Any]

# The error of one op, in units of float32 or float64. The short forms have 17 of float32's 23 bits.
_OP_UNITS = 64
# A library may round the operands of a product to TF32 or to bfloat16.
_LIBRARY_ERROR = 2**-6
# A mean that is taken online rounds the distances from one element, which may be an outlier.
_ONLINE_FACTOR = 8

# These pointwise ops are monotonic in each operand,
_MONOTONIC = frozenset(
    """
    add asinh atan ceil clamp clamp_max clamp_min erf erfc exp exp2 expm1 floor ge gt le log log10
    log1p log2 lt masked_fill maximum minimum mul neg relu rsub sigmoid sinh sqrt sub tanh trunc
    where
    """.split()  # noqa: SIM905
)
# these are so on each side of 0,
_TURNING = frozenset(("abs", "cosh", "div", "pow", "reciprocal", "rsqrt"))
# and these have a slope of at most 1.
_WAVES = frozenset(("cos", "sin"))
# No element of the result of these falls when a float of the operands rises.
_ORDER_PRESERVING = frozenset(
    """
    amax amin cat clone constant_pad_nd copy embedding flip gather index index_select repeat roll
    select_scatter slice_scatter stack
    """.split()  # noqa: SIM905
)
_SUMS = frozenset(("cumsum", "mean", "sum"))
_PRODUCTS = frozenset(("addmm", "bmm", "mm"))
_FILLS = frozenset(
    ("full", "full_like", "ones", "ones_like", "scalar_tensor", "zeros", "zeros_like")
)


class _Interval(NamedTuple):
    low: Tensor
    high: Tensor

    def magnitude(self) -> Tensor:
        return torch.maximum(self.low.abs(), self.high.abs())

    def widened(self, relative: float, absolute: float | Tensor = 0) -> "_Interval":
        low, high = (relative * end.abs().nan_to_num(0, 0) + absolute for end in self)
        return _Interval(self.low - low, self.high + high)


class _Shadow(NamedTuple):
    """The intervals of a whole storage, so that its views share them."""

    dtype: torch.dtype
    ends: Tensor


class Intervals(TorchDispatchMode):
    """Follows the ops that run under it. A tensor that none of them wrote is exact."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._shadows: weakref.WeakKeyDictionary[torch.UntypedStorage, _Shadow] = (
            weakref.WeakKeyDictionary()
        )

    def error_bounds(self, x: Tensor) -> Tensor:
        """The width of each element's interval, which is infinite where nothing is known."""
        low, high = self._interval_of(x)
        return (high - low).nan_to_num(math.inf, math.inf).masked_fill(low == high, 0)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: _Arguments | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        name = op.overloadpacket.__name__ if op.namespace == "aten" else ""
        if op.is_view or name == "_unsafe_view":
            return result
        arguments = _ops.by_name(op, args, kwargs)
        operands, results = _tensors_in(arguments), _tensors_in(result)
        has_rule = all(map(_is_plain, operands + results)) and "out" not in arguments
        if has_rule and name in _COMPOSITES:
            with self:
                by_steps = _COMPOSITES[name](*args, **kwargs)
            self._record(result, self._interval_of(by_steps))
        elif has_rule and (found := self._apply_rule(name, op, arguments, result)):
            self._record(result, found)
        else:
            is_exact = not any(map(self._is_inexact, operands))
            for x in results:
                if x.is_floating_point() or x.is_complex() or not is_exact:
                    self._forget(x)
            for x in _written_by(op, arguments):
                self._forget(x)
        return result

    def _apply_rule(
        self, name: str, op: OpOverload, arguments: _Arguments, result: Any
    ) -> _Interval | None:
        if not isinstance(result, Tensor) or not result.numel():
            return None
        operands = _tensors_in(arguments)
        is_pointwise = name in _MONOTONIC | _TURNING | _WAVES
        floats = [x.dtype for x in (result, *operands) if x.is_floating_point()]
        if not floats or not (is_pointwise or result.is_floating_point()):
            return None
        if name in _FILLS:
            return _Interval(*[_on_host(result)] * 2)
        relative = max(map(_relative_error, floats))
        if name in ("_to_copy", "copy_"):
            return self._interval_of(operands[-1]).widened(relative)
        if not is_pointwise and any(
            self._is_inexact(x) for x in operands if not x.is_floating_point()
        ):
            return None

        # An operand's own rounding stands for that of a scalar, a promotion or an inner step.
        def given(x: Tensor) -> _Interval | Tensor:
            is_number = x.is_floating_point() or (is_pointwise and x.dtype != torch.bool)
            return self._interval_of(x).widened(relative) if is_number else x.detach().cpu()

        call = _Call(op, tree_map_only(Tensor, given, arguments))
        if is_pointwise:
            return _of_pointwise(name, call, [self._interval_of(x).low.isnan() for x in operands])
        if name in _ORDER_PRESERVING:
            return _Interval(call.at(lambda x: x.low), call.at(lambda x: x.high))
        is_scaled = arguments.get("alpha", 1) != 1 or arguments.get("beta", 1) != 1
        if name not in _SUMS | _PRODUCTS or is_scaled or not call.intervals:
            return None
        return _of_multilinear(call, _error_of_sums(name, arguments, result))

    def _is_inexact(self, x: Tensor) -> bool:
        if not _is_plain(x):
            return True
        if x.untyped_storage() not in self._shadows:
            return False
        return not torch.equal(*self._interval_of(x))

    def _interval_of(self, x: Tensor) -> _Interval:
        shadow = self._shadows.get(x.untyped_storage())
        if shadow is None:
            return _Interval(*[_on_host(x)] * 2)
        if (shadow.dtype, shadow.ends.size(1)) != (x.dtype, _capacity(x)) or x.is_neg():
            return _Interval(
                *torch.full((2, *x.shape), math.nan, dtype=torch.float64, device="cpu")
            )
        return _views_of(shadow, x)

    def _record(self, x: Tensor, exact: _Interval) -> None:
        """`exact` holds the value that is rounded to give x."""
        low, high = exact
        is_known = low == high
        if x.is_floating_point():
            limits, arithmetic = torch.finfo(x.dtype), _arithmetic_of(x.dtype)
            # Atomics and the short forms flush the subnormals of float32.
            least = max(limits.smallest_normal * limits.eps, arithmetic.smallest_normal)
            is_special = is_known & low.isinf()
            low, high = rounded = exact.widened(
                _relative_error(x.dtype), least * exact.magnitude().sign()
            )
            is_known = is_special | (rounded.magnitude() <= limits.max)
        for end, value in zip(_views_of(self._shadow_for(x), x), (low, high), strict=True):
            end.copy_(value.where(is_known, math.nan))

    def _forget(self, x: Tensor) -> None:
        if x.layout == torch.strided and type(x) in _PLAIN_TYPES and not x.is_nested:
            self._shadow_for(x).ends.fill_(math.nan)

    def _shadow_for(self, x: Tensor) -> _Shadow:
        """Where x is only a part of its storage, nothing is known of the rest of a new shadow."""
        shadow = self._shadows.get(x.untyped_storage())
        if shadow is None or (shadow.dtype, shadow.ends.size(1)) != (x.dtype, _capacity(x)):
            ends = torch.full((2, _capacity(x)), math.nan, dtype=torch.float64, device="cpu")
            shadow = self._shadows[x.untyped_storage()] = _Shadow(x.dtype, ends)
        return shadow


class _Call:
    """An op and its arguments, among which intervals stand for tensors."""

    def __init__(self, op: OpOverload, arguments: _Arguments) -> None:
        self._op = op
        self._arguments = {name: value for name, value in arguments.items() if name != "dtype"}
        self.intervals = [x for x in tree_leaves(arguments, _is_interval) if _is_interval(x)]

    def at(self, point_in: Callable[[_Interval], Tensor]) -> Tensor:
        given = tree_map_only(_Interval, point_in, self._arguments, _is_interval)
        return _on_host(self._op(**given))

    def at_points(self, points: tuple[Tensor, ...]) -> Tensor:
        """There is a point for each of the intervals, in order."""
        remaining = iter(points)
        return self.at(lambda _: next(remaining))


def _of_pointwise(name: str, call: _Call, doubts: list[Tensor]) -> _Interval:
    def corners(x: _Interval) -> tuple[Tensor, ...]:
        return (*x, torch.zeros_like(x.low).clamp(*x)) if name in _TURNING else x

    values = [call.at_points(points) for points in itertools.product(*map(corners, call.intervals))]
    hull = _Interval(
        functools.reduce(torch.minimum, values), functools.reduce(torch.maximum, values)
    )
    if name in _WAVES:
        hull = hull.widened(0, sum(x.high - x.low for x in call.intervals))
    is_in_doubt = functools.reduce(torch.logical_or, doubts)
    return _Interval(*(end.masked_fill(is_in_doubt, math.nan) for end in hull))


def _error_of_sums(name: str, arguments: _Arguments, result: Tensor) -> float:
    """The error of a sum or a product in any order, as a share of its terms' magnitudes."""
    unit = _arithmetic_of(result.dtype).eps
    x = _tensors_in(arguments)[-1]
    if name in _PRODUCTS:
        return x.shape[-2] * unit + _LIBRARY_ERROR
    if name == "cumsum":
        return (x.shape[int(arguments["dim"])] if x.dim() else 1) * unit
    return x.numel() // result.numel() * unit * (_ONLINE_FACTOR if name == "mean" else 1)


def _of_multilinear(call: _Call, share: float) -> _Interval:
    """The op may err by `share` of the sum of its terms' magnitudes."""
    centre = call.at(lambda x: (x.low + x.high) / 2)
    radius = (1 + share) * call.at(_Interval.magnitude) - call.at(
        lambda x: (x.low + x.high).abs() / 2
    )
    return _Interval(centre - radius, centre + radius)


# These ops are followed through the steps by which kfuse computes them.


def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    terms = _minus_maximum(x, dim).exp()
    return terms / terms.sum(dim, True)


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = _minus_maximum(x, dim)
    return shifted - shifted.exp().sum(dim, True).log()


def _minus_maximum(x: Tensor, dim: int) -> Tensor:
    return _widened(x) - x.amax(dim, True) if x.numel() else x


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    x = _widened(x)
    if approximate == "tanh":
        return x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return x / 2 * (1 + (x / math.sqrt(2)).erf())


def _widened(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


_COMPOSITES: dict[str, Callable[..., Tensor]] = {
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "gelu": _gelu,
}
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _arithmetic_of(dtype: torch.dtype) -> torch.finfo:
    return torch.finfo(dtype if dtype == torch.float64 else torch.float32)


def _relative_error(dtype: torch.dtype) -> float:
    return max(torch.finfo(dtype).eps, _OP_UNITS * _arithmetic_of(dtype).eps)


def _written_by(op: OpOverload, arguments: _Arguments) -> Iterator[Tensor]:
    """Batch norm's schema does not say that it writes its statistics, but PyTorch knows."""
    schema = torch._C._SchemaInfo(op._schema)
    for name, value in arguments.items():
        if schema.is_mutable(name):
            yield from _tensors_in(value)


def _views_of(shadow: _Shadow, x: Tensor) -> _Interval:
    return _Interval(
        *(
            end.as_strided(x.shape, x.stride(), end.storage_offset() + x.storage_offset())
            for end in shadow.ends
        )
    )


def _capacity(x: Tensor) -> int:
    return x.untyped_storage().nbytes() // x.element_size()


def _on_host(x: Tensor) -> Tensor:
    return x.detach().to("cpu", torch.float64)


def _tensors_in(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _is_interval(value: object) -> bool:
    return isinstance(value, _Interval)


def _is_plain(x: Tensor) -> bool:
    return type(x) in _PLAIN_TYPES and _matching.is_comparable(x) and not x.is_meta
