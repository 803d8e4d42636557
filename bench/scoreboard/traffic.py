"""The bytes that a step's kernels, copies, fills and library calls move, on the null GPU.

One rule serves every backend. A launch reads each tensor that it reads once, and writes each that
it writes once, unless it is seen to touch less, as a gather does of its table.
"""

import collections
import math
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from tests.virtual_gpu import control
from tests.virtual_gpu.interception import intercept

# These read an element of their first operand for each of their result's, or for each target.
_GATHERS = ("gather", "index", "index_select", "take")
_LOSSES = ("nll_loss_forward", "nll_loss2d_forward")
# These update as many elements of their first operand as their last tensor has.
_SCATTERS = ("_index_put_impl_", "index_add_", "index_copy_", "scatter_", "scatter_add_")
# The operands that an op takes for their shapes, or only writes.
_UNREAD = {
    **dict.fromkeys(("bernoulli_", "copy_", "fill_", "normal_", "random_", "uniform_", "zero_"), 0),
    **dict.fromkeys(("_index_put_impl_", "index_copy_", "scatter_"), 0),
    **dict.fromkeys(("nll_loss_backward", "nll_loss2d_backward"), 1),
}


def count_bytes(step: Callable[[], object]) -> int:
    # These imports take seconds, and must not be made for a first step that is timed.
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    from kfuse.torch._launcher import Launcher

    counter = _Counter()
    hooks = intercept(counter.run_op)
    with (
        mock.patch.object(CachingAutotuner, "run", counter.around_triton(CachingAutotuner.run)),
        mock.patch.object(Launcher, "__call__", counter.around_plan(Launcher.__call__)),
    ):
        step()
    hooks._destroy()
    plans = sum(count * _plan_bytes(*call) for call, count in counter.plans.items())
    return sum(counter.launches) + plans


class _Counter:
    def __init__(self) -> None:
        self.launches: list[int] = []
        # How often each executable ran, with each value of its symbols.
        self.plans: collections.Counter[tuple[Any, tuple[int, ...]]] = collections.Counter()
        self._thread = threading.local()

    def run_op(self, op: Any, kernel: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if getattr(self._thread, "is_within_an_op", False):
            return kernel(*args, **kwargs)
        self._thread.is_within_an_op = True
        before = control.thread_launches()
        try:
            results = kernel(*args, **kwargs)
        finally:
            self._thread.is_within_an_op = False
        if control.thread_launches() > before:
            self.launches.append(_op_bytes(op, args, kwargs, results))
        return results

    def around_triton(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def counted(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            self.launches.append(_triton_bytes(kernel.fn, args))
            return run(kernel, *args, **kwargs)

        return counted

    def around_plan(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def counted(launcher: Any, arguments: list[Any]) -> Any:
            symbols = tuple(launcher.symbols(arguments))
            results = run(launcher, arguments)
            if launcher.executable is not None:
                self.plans[launcher.executable, symbols] += 1
            return results

        return counted


def _elements(x: torch.Tensor) -> int:
    return math.prod(
        n if stride else min(n, 1) for n, stride in zip(x.shape, x.stride(), strict=True)
    )


def _bytes(tree: Any, at_most: float = math.inf) -> int:
    """Of the distinct CUDA tensors in it. `at_most` bounds the elements of each."""
    tensors = (x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.is_cuda)
    distinct = {(x.data_ptr(), x.shape, x.stride()): x for x in tensors}
    return int(sum(min(_elements(x), at_most) * x.itemsize for x in distinct.values()))


def _op_bytes(op: Any, args: Any, kwargs: Any, results: Any) -> int:
    name = op.overloadpacket.__name__
    declared = op._schema.arguments
    changed = [x for x, a in zip(args, declared, strict=False) if a.is_write]
    named = [kwargs.get(a.name) for a in declared if a.kwarg_only and not a.is_out]
    read = [None if _UNREAD.get(name) == k else x for k, x in enumerate(args)]
    touched = math.inf
    if name in _GATHERS:
        touched = results.numel()
    elif name in _LOSSES:
        touched = args[1].numel()
    elif name in _SCATTERS:
        touched = max(x.numel() for x in tree_leaves(args[1:]) if isinstance(x, torch.Tensor))
    written = _bytes((results, changed), touched if name in _SCATTERS else math.inf)
    return _bytes(read[:1], touched) + _bytes((read[1:], named)) + written


def _triton_bytes(function: Any, args: tuple[Any, ...]) -> int:
    """Each load or store in the source touches at most an element for each point of the loops."""
    given = dict(zip(function.arg_names, args, strict=False))
    extents = [n for name, n in given.items() if re.fullmatch(r"(x|y|z|r\d_)numel", name)]
    points = math.prod(extents) if extents else math.inf
    total = 0
    for name, x in given.items():
        for access in (r"load|atomic_\w+", r"store|atomic_\w+"):
            if sites := len(re.findall(rf"tl\.(?:{access})\({name}\b", function.src)):
                total += _bytes(x, sites * points)
    return total


def _plan_bytes(executable: Any, symbols: tuple[int, ...]) -> int:
    """Of its own steps. PyTorch's are counted as they run."""
    build = os.environ.get("KFUSE_BUILD_DIR") or Path(__file__).parents[2] / "build" / "release"
    with tempfile.NamedTemporaryFile() as file:
        executable.plan.save(file.name)
        program = Path(build, "bin", "bench_plan_traffic")
        return int(subprocess.check_output([program, file.name, *map(str, symbols)]))
