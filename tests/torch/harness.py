"""Compiles functions for the device that $KFUSE_TEST_DEVICE names, and compares them with eager."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import kfuse.torch
from kfuse.torch._intervals import Intervals
from kfuse.torch._matching import is_comparable
from tests.matching import assert_matches

DEVICE = os.environ.get("KFUSE_TEST_DEVICE", "sim")
PLACE = "cuda" if DEVICE == "cuda" else "cpu"

needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


def compiled(fn, *, dynamic=False, fullgraph=True, **options):
    options = {"device": DEVICE, "require_server": True, **options}
    return torch.compile(fn, backend="kfuse", options=options, dynamic=dynamic, fullgraph=fullgraph)


def randn(*shape, **kwargs):
    return torch.randn(shape, device=PLACE, **kwargs)


def copied(tree, convert=lambda storage: storage.to(PLACE, copy=True)):
    """Copies each tensor's whole storage, so that it keeps its strides and its offset."""

    def copy(x):
        storage = x.detach().as_strided(
            (x.untyped_storage().nbytes() // x.element_size(),), (1,), 0
        )
        return convert(storage).as_strided(x.shape, x.stride(), x.storage_offset())

    return tree_map_only(torch.Tensor, copy, tree)


class InFloat64(TorchDispatchMode):
    """Makes float64 of every float dtype that an op is asked for."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        def widen(dtype):
            return torch.float64 if dtype.is_floating_point else dtype

        args, kwargs = tree_map_only(torch.dtype, widen, (args, kwargs or {}))
        return op(*args, **kwargs)


def in_float64(fn, *args):
    args = copied(
        args, lambda x: x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True)
    )
    with InFloat64():
        return fn(*args)


def with_error_bounds(fn, *args):
    """The leaves of what `fn` gives eagerly, and the bounds of those that are real tensors."""
    with Intervals() as intervals:
        results = tree_leaves(fn(*args))
    return results, [
        intervals.error_bounds(x) if isinstance(x, torch.Tensor) and is_comparable(x) else None
        for x in results
    ]


def sharing(tensors):
    """For each tensor that has elements, the position of the first one with the same storage."""
    storages = [x.untyped_storage().data_ptr() for x in tensors if x.numel()]
    return [storages.index(storage) for storage in storages]


def long_strides(x):
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


def assert_like_eager(fn, *args, fused=None, **options):
    """Compares values, strides and aliasing, of the results and of the arguments afterwards."""
    fused = fused or compiled(fn, **options)

    def with_arguments(run):
        return lambda *args: tree_leaves((run(*args), args))

    actual = with_arguments(fused)(*copied(args))
    reference, bounds = with_error_bounds(with_arguments(fn), *copied(args))
    truth = in_float64(with_arguments(fn), *copied(args))
    for got, want, exact, bound in zip(actual, reference, truth, bounds, strict=True):
        if isinstance(want, torch.Tensor):
            assert_matches(got, want, exact, bound)
            assert not want.numel() or long_strides(got) == long_strides(want)
        else:
            assert got == want
    tensors = [[x for x in leaves if isinstance(x, torch.Tensor)] for leaves in (actual, reference)]
    assert sharing(tensors[0]) == sharing(tensors[1])


def with_gradients(fn):
    """`fn`, which also gives the gradients of its weighted results by its float arguments."""

    def run(*args):
        args = tree_map_only(
            torch.Tensor, lambda x: x.detach().requires_grad_(x.is_floating_point()), args
        )
        results = tree_leaves(fn(*args))
        sources = [x for x in tree_leaves(args) if getattr(x, "requires_grad", False)]
        weights = [torch.arange(y.numel()).view(y.shape).cos().bfloat16().to(y) for y in results]
        found = torch.autograd.grad(results, sources, weights, materialize_grads=True)
        return [x.detach() for x in (*results, *found)]

    return run


def assert_gradients_like_the_cpu(fn, *args, fused=None, **options):
    """Compares results and gradients with eager's on the CPU, whichever the device."""
    on_cpu = copied(args, lambda x: x.to("cpu", copy=True))
    actual = with_gradients(fused or compiled(fn, **options))(*copied(args))
    reference, bounds = with_error_bounds(with_gradients(fn), *on_cpu)
    truth = in_float64(with_gradients(fn), *on_cpu)
    for values in zip(actual, reference, truth, bounds, strict=True):
        assert_matches(*values)


def peak_bytes(step):
    """The most that CUDA's allocator holds during a second call, above what it held before."""
    step()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def left_to_pytorch():
    return [op for report in kfuse.torch.reports() for op, _ in report.left_to_pytorch]


def kernel_launches():
    summaries = [report.summary for report in kfuse.torch.reports() if report.summary]
    return sum(summary["steps"]["kernel"] for summary in summaries)


def start_python(program, *args, **environment):
    """Runs a program in a process of its own, from the repository's root."""
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(program), *map(str, args)],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0
    return output
