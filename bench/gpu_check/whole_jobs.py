"""Times the scoreboard's jobs under eager PyTorch, TorchInductor and kfuse."""

from pathlib import Path

from bench.gpu_check.jobs import Figures, LeftOut
from bench.scoreboard.runs import BACKENDS, JOBS_FILE, caches_in, run_once
from tests.virtual_gpu import control


def time_job(name: str, device: str, lock: Path, scratch: Path) -> Figures:
    """Jobs compile side by side, and use the device only while they hold `lock`."""
    if device != "cuda":
        raise LeftOut("a whole job needs CUDA tensors")
    # The jobs are too large for the simulator.
    variables = caches_in(scratch) | ({"KFUSE_VIRTUAL_GPU": "null"} if control.MODE else {})
    runs = {
        backend: run_once(JOBS_FILE, name, backend, ["--lock", str(lock.resolve())], variables)
        for backend in reversed(BACKENDS)
    }
    keys = ("host_ms", "peak_mb") if control.MODE else ("gpu_ms", "host_ms", "peak_mb")
    return {key: {backend: run[key] for backend, run in runs.items()} for key in keys}
