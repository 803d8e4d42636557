"""Says why PyTorch runs an op, and which line of the user's code it comes from."""

import collections
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload

from kfuse.torch import _ops
from kfuse.torch._attributes import Message
from kfuse.torch._pickling import Packed
from kfuse.torch._random import GENERATOR_OPS
from kfuse.torch._sizes import Sizes
from kfuse.torch._values import Value

_LIBRARY = "PyTorch's libraries run products, convolutions and attention"
# What the server says of a node that has only been marked for it.
_VAGUE = ("it has effects", "it takes or gives an opaque value", "the op is unknown to kfuse")
_FRAME = re.compile(r'File "(.*)", line (\d+)')


@dataclass(frozen=True, slots=True)
class Site:
    """A node. Plans name none, so a step is known by its op and its results' shapes."""

    shapes: tuple[tuple[str, ...], ...]
    line: str
    # Unless only the server knows of one.
    cause: str | None


def site_of(node: fx.Node, operands: list[Value], results: list[Value], cause: str | None) -> Site:
    shapes = tuple(value.layout.shape if value.layout else () for value in results)
    cause = cause or _effect_of(node) or _opacity("an operand", operands)
    return Site(shapes, line_of(node), cause or _opacity("its result", results))


def line_of(node: fx.Node) -> str:
    return _users_line(node.meta.get("stack_trace") or "")


@functools.lru_cache(1024)
def _users_line(trace: str) -> str:
    """The innermost that is not PyTorch's own."""
    own = f"{Path(torch.__file__).parent}/"
    frames = _FRAME.findall(trace)
    frames = [frame for frame in frames if not frame[0].startswith(own)] or frames
    return ":".join(frames[-1]) if frames else ""


def located(cause: str, line: str) -> str:
    return f"{cause}, at {line}" if line else cause


def _effect_of(node: fx.Node) -> str | None:
    target, name = node.target, _ops.name_of(node)
    if not _ops.has_effects(node):
        return None
    if _ops.is_collective(node) or ".wait_tensor" in name:
        return "it communicates with other processes"
    if _ops.may_read_storage(node):
        is_custom = isinstance(target, OpOverload) or "auto_functionalized" in name
        if is_custom:
            return "it is a custom op, which kfuse cannot see into"
        if isinstance(target, HigherOrderOperator) and "rng_state" not in name:
            return "it runs a graph or a kernel of its own"
    if "rng_state" in name or torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()):
        return "kfuse cannot make this random draw"
    return "it asserts or prints"


def _opacity(subject: str, values: Iterable[Value]) -> str | None:
    causes = (value.opacity for value in values if not (value.size or value.is_on_host))
    return next((f"{subject} {cause}" for cause in causes if cause), None)


def explain(
    externals: Sequence[Message], sites: Packed[dict[str, list[Site]]], sizes: Sizes
) -> tuple[tuple[str, str], ...]:
    """The op of each external step, and the reason for it."""

    @functools.cache
    def candidates(op: str) -> dict[str, collections.deque[Site]]:
        by_shapes: dict[str, collections.deque[Site]] = collections.defaultdict(collections.deque)
        for site in sorted(sites.value[op], key=lambda site: site.cause is None):
            by_shapes[str([list(sizes.of(shape)) for shape in site.shapes])].append(site)
        return dict(by_shapes)

    def reason_for(step: Message) -> str:
        if step["op"] in GENERATOR_OPS:
            return "random numbers come from PyTorch's generator"
        if _ops.is_library_op(step["op"]):
            return _LIBRARY if step["reason"] in _VAGUE else str(step["reason"])
        matching = candidates(step["op"]).get(str(step["shapes"]))
        site = matching.popleft() if matching else sites.value[step["op"]][0]
        return located(site.cause or step["reason"], site.line)

    return tuple((step["op"], reason_for(step)) for step in externals)
