"""Measures a job under each backend, in new processes with caches of their own."""

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

BACKENDS = ("eager", "inductor", "kfuse")
JOBS_FILE = Path(__file__).with_name("jobs.py")


class Failure(Exception):
    """A job's process failed. The message is what it printed."""

    @property
    def summary(self) -> str:
        errors = re.findall(r"^\S*(?:Error|Exception|Failed).*", str(self), re.MULTILINE)
        return str((errors or str(self).splitlines())[-1][:150])


def job_names(file: Path) -> list[str]:
    return re.findall(r"^def job_(\w+)", file.read_text(), re.MULTILINE)


def caches_in(folder: str | Path) -> dict[str, str]:
    return {f"{x}_CACHE_DIR": f"{folder}/{x}" for x in ("KFUSE", "TORCHINDUCTOR", "TRITON")}


def run_once(
    file: Path, name: str, backend: str, options: Sequence[str], variables: Mapping[str, str]
) -> dict[str, float]:
    """`options` are those of bench.scoreboard.measure."""
    finished = subprocess.run(
        [sys.executable, "-m", "bench.scoreboard.measure", file.resolve(), name, backend, *options],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode:
        raise Failure(f"{finished.stderr}\nThe exit status was {finished.returncode}.")
    figures: dict[str, float] = json.loads(finished.stdout.splitlines()[-1])
    return figures


def cold_and_warm(
    file: Path, name: str, backends: Sequence[str], mode: str, rounds: int
) -> dict[str, dict[str, float] | Failure]:
    """For each backend, a process with empty caches, and then `rounds` with the caches it left.

    The backends take turns, so that a drift in the host's speed reaches them all.
    """
    runs: dict[str, list[dict[str, float]]] = {backend: [] for backend in backends}
    failures: dict[str, Failure] = {}
    with tempfile.TemporaryDirectory() as folder:
        for turn, backend in itertools.product(range(1 + rounds), backends):
            if backend in failures or (turn > 0 and backend == "eager"):
                continue
            options = ["--mode", mode, *([] if turn > 0 else ["--count-bytes"])]
            try:
                figures = run_once(file, name, backend, options, caches_in(Path(folder, backend)))
                runs[backend].append(figures)
            except Failure as failure:
                failures[backend] = failure
    return {backend: failures.get(backend) or _least(*runs[backend]) for backend in backends}


def _least(cold: dict[str, float], *warm: dict[str, float]) -> dict[str, float]:
    least = {key: min(x[key] for x in (cold, *warm) if key in x) for key in cold}
    del least["first_s"]
    warm_s = min(x["first_s"] for x in warm or [cold])
    return {**least, "compile_s": cold["compile_s"], "cold_s": cold["first_s"], "warm_s": warm_s}
