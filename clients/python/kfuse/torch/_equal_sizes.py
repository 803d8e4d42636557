"""Makes sizes one symbol where TorchDynamo guards only a product of them.

A loss over `scores.view(-1, V)` and `targets.view(-1)` has the guard s0 * s1 == s2 * s3, which the
server cannot use. Guarding s0 == s2 and s1 == s3 as well costs one more trace if that ever fails.
"""

import itertools
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_bool

from kfuse.torch._sizes import expression, is_integer

# On each side of a guard. Every way to pair them is tried.
_MAX_SYMBOLS = 4


def unify_guarded_sizes(module: fx.GraphModule) -> None:
    examples = (
        node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")
    )
    sizes = {
        expression(x): x
        for x in examples
        if isinstance(x, torch.SymInt) and is_integer(x) and x.node.has_hint()
    }
    if not sizes:
        return
    shape_env = next(iter(sizes.values())).node.shape_env
    for guard in list(shape_env.guards):
        equation = shape_env.replace(guard.expr)
        if isinstance(equation, sympy.Eq) and equation.free_symbols <= sizes.keys():
            for a, b in _pairs_that_prove(equation.lhs, equation.rhs, sizes):
                guard_bool(sizes[a] == sizes[b])


def _pairs_that_prove(left: Any, right: Any, sizes: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """Pairs of symbols that are equal now, and whose equality makes the two sides the same."""
    firsts = [x for x in sizes if x in left.free_symbols - right.free_symbols]
    seconds = [x for x in sizes if x in right.free_symbols - left.free_symbols]
    if len(firsts) == len(seconds) <= _MAX_SYMBOLS:
        for order in itertools.permutations(seconds):
            pairs = list(zip(firsts, order, strict=True))
            are_equal = all(sizes[a].node.hint == sizes[b].node.hint for a, b in pairs)
            if are_equal and sympy.expand(left.subs(pairs) - right) == 0:
                return pairs
    return []
