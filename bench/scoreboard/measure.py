"""Measures one job under one backend in this process, and prints the figures as JSON."""

import argparse
import contextlib
import importlib.util
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from bench.scoreboard.compile_time import compile_clock
from bench.scoreboard.traffic import count_bytes
from bench.turns import taking_turns
from tests.virtual_gpu import control

_WARM_UP_STEPS = 3
# At least so many, and for at least so long, since a shared host's speed drifts.
_TIMED_STEPS = 20
_TIMED_SECONDS = 2


def measure(step: Callable[[], object], backend: str, counts_bytes: bool) -> dict[str, float]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    with compile_clock(backend) as compile_seconds:
        step()
    torch.cuda.synchronize()
    figures = {"first_s": time.perf_counter() - start, "compile_s": compile_seconds()}
    for _ in range(_WARM_UP_STEPS):
        step()
    times: list[tuple[float, float]] = []
    end = time.perf_counter() + (0 if control.MODE == "values" else _TIMED_SECONDS)
    while len(times) < _TIMED_STEPS or time.perf_counter() < end:
        times.append(_times_of(step))
    host, gpu = zip(*times, strict=True)
    figures["host_ms"] = min(host)

    torch.cuda.reset_peak_memory_stats()
    before = control.launches() if control.MODE else 0
    step()
    figures["peak_mb"] = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 1e6
    if not control.MODE:
        return {**figures, "gpu_ms": statistics.median(gpu)}
    figures["launches"] = control.launches() - before
    return {**figures, "moved_mb": count_bytes(step) / 1e6} if counts_bytes else figures


def _times_of(step: Callable[[], object]) -> tuple[float, float]:
    """In milliseconds: the process's CPU time, and the stream's from before the step to after."""
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    start.record()
    before = time.process_time()
    step()
    host = time.process_time() - before
    end.record()
    end.synchronize()
    return host * 1e3, start.elapsed_time(end)


def _import(file: str) -> ModuleType:
    """TorchDynamo imports the module of each function that it inlines, by name."""
    spec: Any = importlib.util.spec_from_file_location("scoreboard_jobs", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("job")
    parser.add_argument("backend")
    parser.add_argument("--mode", default="")
    parser.add_argument("--count-bytes", action="store_true")
    parser.add_argument("--lock", type=Path, help="a file by which processes take turns on the GPU")
    arguments = parser.parse_args()

    def compile_for_backend(fn: Callable[..., Any]) -> Callable[..., Any]:
        if arguments.backend == "eager":
            return fn
        return torch.compile(fn, backend=arguments.backend, mode=arguments.mode or None)

    job = getattr(_import(arguments.file), f"job_{arguments.job}")
    with taking_turns(arguments.lock) if arguments.lock else contextlib.nullcontext():
        with torch.device("cuda"):
            step = job(compile_for_backend)
        figures = measure(step, arguments.backend, arguments.count_bytes)
    if arguments.backend == "kfuse":
        import kfuse.torch

        # Else the figures would be eager's.
        assert not any(kfuse.torch.fallbacks().values()), "kfuse left a whole graph to PyTorch"
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
