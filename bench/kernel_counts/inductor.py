"""The counts of TorchInductor's kernels for a workload. It runs on the null GPU.

This reaches into the private parts of PyTorch 2.11 and Triton 3.6.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import triton  # type: ignore[import-untyped]
from torch._inductor.runtime.triton_heuristics import CachingAutotuner, GridExpr
from torch._inductor.utils import fresh_cache

from bench.kernel_counts import h100, ptx
from bench.kernel_counts.cases import Case, observe
from bench.kernel_counts.counts import Counts, Observed, count
from bench.kernel_counts.launches import Buffer, Kernel, Launch
from bench.workloads import Workload
from tests.virtual_gpu import control

_DTYPES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float8_e4m3fn: "f8e4m3fn",
}
# Triton's own last parameters, which point to scratch memory that these kernels do not use.
_SCRATCH = (0, 0)


@dataclass(frozen=True)
class Trace:
    # For each launch of a Triton kernel: the configurations among which Inductor would time.
    candidates: list[list[Launch]]
    # With PyTorch's own, such as the fill that clears a scan's workspace. Those are not sampled.
    launches: int


def trace(workload: Workload) -> Trace:
    """Compiles it as torch.compile does by default, and watches its second call."""
    candidates: list[list[Launch]] = []
    choices: dict[CachingAutotuner, list[Any]] = {}
    run: Callable[..., Any] = CachingAutotuner.run

    def note_choices(tuner: Any, *arguments: Any, **settings: Any) -> Any:
        """The first run drops all but one."""
        if not tuner.launchers:
            tuner.precompile()
        choices.setdefault(tuner, list(tuner.compile_results))
        return run(tuner, *arguments, **settings)

    def note_launch(tuner: Any, *arguments: Any, **settings: Any) -> Any:
        candidates.append([_launch_of(tuner, x, arguments) for x in choices[tuner]])
        return run(tuner, *arguments, **settings)

    torch.compiler.reset()
    # Each of these, and a warm cache, would hide the PTX or all but one configuration.
    settings: dict[str, Any] = {"use_static_cuda_launcher": False, "compile_threads": 1}
    compiled = torch.compile(workload.fn, dynamic=False, options=settings)
    inputs = workload.inputs(device="cuda")
    with fresh_cache(), mock.patch.object(CachingAutotuner, "run", note_choices):
        compiled(*inputs)
    before = control.launches()
    with mock.patch.object(CachingAutotuner, "run", note_launch):
        compiled(*inputs)
    return Trace(candidates, control.launches() - before)


def count_trace(traced: Trace, case: Case, with_sass: bool) -> Counts:
    """With no GPU to time them, each launch is given the configuration that counts best."""
    observed = [min(observe(each, with_sass), key=_demerits) for each in traced.candidates]
    return count(
        observed, case.least_bytes, launches=traced.launches, max_launches=case.max_launches
    )


def _demerits(observed: Observed) -> tuple[int, float, float]:
    moved = observed.sample.memory_bytes.value
    misses = count([observed], round(moved)).misses()
    return len(misses), float(f"{moved:.2g}"), observed.warp_instructions()


def _launch_of(tuner: Any, result: Any, arguments: tuple[Any, ...]) -> Launch:
    compiled = result.kernel
    signature = tuner.triton_meta["signature"]
    given = dict(zip(signature, arguments, strict=False))
    grid = GridExpr.from_meta(tuner.inductor_meta, result.config).eval_slow(given)
    passed = (x for name, x in given.items() if signature[name] != "constexpr")
    return Launch(
        kernel=_kernel_of(compiled),
        grid=grid,
        threads=compiled.metadata.num_warps * h100.WARP_SIZE,
        dynamic_shared_bytes=compiled.metadata.shared,
        arguments=(
            *(_buffer_of(x) if isinstance(x, torch.Tensor) else x for x in passed),
            *_SCRATCH,
        ),
    )


def _buffer_of(tensor: torch.Tensor) -> Buffer:
    """From its first element to its last. Integers of any width are zeros to the sampler."""
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return Buffer(
        name=hex(tensor.data_ptr()),
        dtype=_DTYPES.get(tensor.dtype, "u8"),
        bytes=(last + 1) * tensor.itemsize,
        offset=tensor.data_ptr() % h100.SECTOR_BYTES,
    )


def _kernel_of(compiled: Any) -> Kernel:
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = dict(re.findall(r"(REG|STACK):(\d+)", subprocess.check_output(command, text=True)))
    return Kernel(
        name=compiled.name,
        ptx=compiled.asm["ptx"],
        cubin=compiled.asm["cubin"],
        registers=int(usage["REG"]),
        # The stack holds the local arrays, and the spills.
        spill_bytes=max(0, int(usage["STACK"]) - ptx.local_bytes(compiled.asm["ptx"])),
        shared_bytes=0,
        checks_shared_memory=False,
    )
