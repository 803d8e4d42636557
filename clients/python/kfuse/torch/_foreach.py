"""Breaks the ops on lists of tensors, in which torch.optim is written, into an op a tensor."""

import functools
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten

# Each does to every tensor what torch's function of the same name does.
_PLAIN = """
    abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp
    lgamma log log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt
    sub tan tanh trunc
"""


def foreach_decompositions() -> dict[Any, Callable[..., Any]]:
    functions: dict[str, Callable[..., Any]] = {
        **{name: getattr(torch, name) for name in _PLAIN.split()},
        "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
        "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
        "copy": aten.copy.default,
        "maximum": torch.clamp_min,
        "minimum": torch.clamp_max,
        "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
        "zero": torch.zeros_like,
    }
    table: dict[Any, Callable[..., Any]] = {}
    for name, function in functions.items():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in packet.overloads():
            # There, one tensor on the host holds a number for each of the others.
            has_packed_numbers = name.startswith("addc") and overload == "Tensor"
            if not overload.endswith("out") and not has_packed_numbers:
                table[getattr(packet, overload)] = functools.partial(_for_each, function)
    return table


def _for_each(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    """An argument that is no list serves every tensor."""
    count = next(len(argument) for argument in args if isinstance(argument, list | tuple))
    columns = [a if isinstance(a, list | tuple) else [a] * count for a in args]
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]
