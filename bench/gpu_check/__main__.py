"""Checks and times kfuse on a GPU, in parts that each end within eight minutes."""

import argparse
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from importlib import metadata
from pathlib import Path

import torch

import kfuse
from bench.gpu_check import plans, suites, timing, whole_jobs
from bench.gpu_check.cases import SCHEDULES
from bench.gpu_check.jobs import Figures, Job, Result, run_jobs
from bench.gpu_check.report import Report
from bench.scoreboard.runs import JOBS_FILE, job_names
from bench.workloads import WORKLOADS
from tests.virtual_gpu import control

# With the time to install the wheel and to start, this stays under eight minutes.
_PART_SECONDS = 420
# A rehearsal spends no GPU's time, and may have few cores.
_REHEARSAL_PATIENCE = 8
_REHEARSAL_ARCH = "sm_90"


@dataclass(frozen=True)
class Part:
    jobs: list[Job]
    at_once: int
    job_seconds: float = 180


def _parts(device: str, arch: str, lock: Path) -> dict[str, Part]:
    cores = min(len(os.sched_getaffinity(0)), 8)
    tests = [Job(f.stem, partial(suites.run_test_file, f, device)) for f in suites.test_files()]
    comparisons = [
        Job(name, partial(plans.compare_with_simulator, name, device, arch))
        for name in (*SCHEDULES, *WORKLOADS)
    ]
    sanitized = [
        Job(f"{name}/{tool}", partial(plans.sanitize, name, tool, device, arch))
        for tool in plans.SANITIZER_TOOLS
        for name in SCHEDULES
    ]
    timings = [Job(name, partial(timing.time_workload, name, device, lock)) for name in WORKLOADS]
    whole = [
        Job(name, partial(whole_jobs.time_job, name, device, lock)) for name in job_names(JOBS_FILE)
    ]
    return {
        "tests": Part(tests, cores, _PART_SECONDS),
        "simulator": Part(comparisons, cores),
        "sanitizer": Part(sanitized, cores),
        "timing": Part(timings, cores, _PART_SECONDS),
        "scoreboard": Part(whole, cores, _PART_SECONDS),
    }


def _describe_machine(device: str) -> Figures:
    machine: Figures = {"card": "none", "arch": _REHEARSAL_ARCH}
    if device == "cuda":
        card = torch.cuda.get_device_properties(0)
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        machine = {
            "card": card.name,
            "arch": f"sm_{card.major}{card.minor}",
            "L2_bytes": card.L2_cache_size,
            "driver": "none"
            if control.MODE
            else subprocess.check_output(query, text=True).split()[0],
        }
    return {
        **machine,
        "kfuse": metadata.version("kfuse"),
        "NVRTC": kfuse.Client().capabilities()["nvrtc_versions"][-1],
        "PyTorch": torch.__version__,
        "Triton": metadata.version("triton"),
        "Python": platform.python_version(),
    }


def _run_part(name: str, part: Part, jobs: Sequence[Job], report: Report) -> bool:
    """Saves the results after every job, and says whether the part passed."""
    results = {job.name: Result(job.name) for job in jobs}
    report.save(name, list(results.values()))
    patience = _REHEARSAL_PATIENCE if report.is_rehearsal else 1
    for result in run_jobs(
        jobs,
        at_once=part.at_once,
        job_seconds=patience * part.job_seconds,
        total_seconds=patience * _PART_SECONDS,
    ):
        results[result.name] = result
        report.save(name, list(results.values()))
        print(f"{name}: {result.name} {result.outcome}", *result.log.splitlines()[-15:], sep="\n  ")
    return all(result.outcome in ("passed", "left out") for result in results.values())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    names = ", ".join(_parts("sim", _REHEARSAL_ARCH, Path()))
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {names}; by default all")
    parser.add_argument(
        "--device", choices=("cuda", "sim"), default="cuda", help="sim rehearses with no GPU"
    )
    parser.add_argument(
        "--only", action="append", metavar="JOB", help="a job's name, with wildcards; repeatable"
    )
    parser.add_argument(
        "--output-dir",
        type=Path,
        default=Path(__file__).parents[2] / "build" / "gpu-check",
        metavar="DIR",
        help="by default build/gpu-check",
    )
    return parser


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device sim rehearses without one")
    machine = _describe_machine(arguments.device)
    parts = _parts(arguments.device, machine["arch"], arguments.output_dir / ".lock")
    chosen = {}
    for name in arguments.parts or parts:
        if name not in parts:
            parser.error(f"there is no part {name!r}: choose from {', '.join(parts)}")
        patterns = arguments.only or ["*"]
        if jobs := [j for j in parts[name].jobs if any(fnmatchcase(j.name, p) for p in patterns)]:
            chosen[name] = jobs
    if not chosen:
        parser.error("--only matches no job")

    # Unwinding ends the jobs, which a signal to this process does not reach.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    is_rehearsal = arguments.device == "sim" or control.MODE is not None
    report = Report(arguments.output_dir, machine, is_rehearsal)
    failed = [
        name for name, jobs in chosen.items() if not _run_part(name, parts[name], jobs, report)
    ]
    print(f"\n{report.table()}\nThe results are in {arguments.output_dir}.")
    print(f"Did not pass: {', '.join(failed)}." if failed else f"Passed: {', '.join(chosen)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
