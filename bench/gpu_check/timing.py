"""Times a workload under kfuse, beside eager PyTorch, TorchInductor and a plain copy."""

import contextlib
import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from bench.gpu_check.cases import small_rows
from bench.gpu_check.jobs import Figures
from bench.gpu_check.matching import assert_close
from bench.turns import taking_turns
from bench.workloads import WORKLOADS, outputs_of
from tests.torch.harness import compiled, in_float64
from tests.virtual_gpu import control

# The inputs that a timing rotates among are together at least this many times the size of L2.
_L2_MULTIPLE = 4
# About 2 ms: longer than the host takes to launch any of the workloads.
_HOLD_CYCLES = 4_000_000


class _Gpu:
    """Full sizes, timed by CUDA events."""

    place = "cuda"
    repeats = 30

    def __init__(self, name: str) -> None:
        self.rows = WORKLOADS[name].rows
        self.l2_bytes: int = torch.cuda.get_device_properties(0).L2_cache_size

    def finish(self) -> None:
        torch.cuda.synchronize()

    def microseconds(self, call: Callable[[], object]) -> float:
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        # The GPU idles while the launches queue up, which keeps the host's share out of the time.
        torch.cuda._sleep(_HOLD_CYCLES)  # type: ignore[no-untyped-call]
        start.record()
        call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3


class _VirtualGpu(_Gpu):
    """Small sizes, through the same calls."""

    repeats = 2

    def __init__(self, name: str) -> None:
        self.rows = small_rows(WORKLOADS[name])
        self.l2_bytes = 1 << 14


class _Simulator:
    """Small sizes on the simulator, timed by the host's clock."""

    place = "cpu"
    repeats = 2

    def __init__(self, name: str) -> None:
        self.rows = small_rows(WORKLOADS[name])
        self.l2_bytes = 1 << 14

    def finish(self) -> None:
        """The host's work is done when a call returns."""

    def microseconds(self, call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1e6


def time_workload(name: str, device: str, lock: Path, scratch: Path) -> Figures:
    """Median times. There are none for a workload whose result does not match eager's.

    Jobs compile side by side, and use the device only while they hold `lock`.
    """
    stand = (_Simulator if device == "sim" else _VirtualGpu if control.MODE else _Gpu)(name)
    workload = WORKLOADS[name]
    with taking_turns(lock):
        inputs = workload.inputs(stand.rows, stand.place)
        stand.finish()
        fused = compiled(workload.fn, device=device)
        moved = _bytes(inputs) + _bytes(_check(fused, workload.fn, inputs))
        stand.finish()
        inductor = torch.compile(workload.fn, dynamic=False)
        # A copy of half the bytes reads and writes as many as the workload must.
        block = torch.randint(256, (moved // 2,), dtype=torch.uint8, device=stand.place)
        # The virtual GPU has no values for TorchInductor's kernels.
        with control.muted() if control.MODE else contextlib.nullcontext():
            medians = {
                "kfuse": _median(stand, fused, inputs),
                "eager": _median(stand, workload.fn, inputs),
                "inductor": _median(stand, inductor, inputs),
                "copy": _median(stand, torch.clone, [block]),
            }
        torch.cuda.empty_cache()
    unit = "gpu_microseconds" if type(stand) is _Gpu else "rehearsal_microseconds"
    return {"rows": stand.rows, "bytes": moved, unit: medians}


def _check(
    fused: Callable[..., object], eager: Callable[..., object], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Returns the outputs."""
    outputs = outputs_of(fused, *inputs)
    expected = outputs_of(eager, *inputs), in_float64(functools.partial(outputs_of, eager), *inputs)
    for actual, reference, truth in zip(outputs, *expected, strict=True):
        assert_close(actual, reference, truth)
    return outputs


def _median(stand: _Gpu | _Simulator, fn: Callable[..., object], inputs: Sequence[Tensor]) -> float:
    count = math.ceil(_L2_MULTIPLE * stand.l2_bytes / _bytes(inputs))
    copies = itertools.cycle([[x.clone() for x in inputs] for _ in range(count)])
    # The first half warms up: it compiles, loads modules, fills the allocator and raises the clock.
    times = [stand.microseconds(lambda: fn(*next(copies))) for _ in range(2 * stand.repeats)]
    return statistics.median(times[stand.repeats :])


def _bytes(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
