"""Measures a job under one backend, in new processes with caches of their own."""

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


def cold_and_warm(file: Path, name: str, backend: str, mode: str) -> dict[str, float]:
    """A process with empty caches, and then one with the caches that it left."""
    with tempfile.TemporaryDirectory() as folder:
        caches = caches_in(folder)
        cold = warm = run_once(file, name, backend, ["--mode", mode, "--count-bytes"], caches)
        if backend != "eager":
            warm = run_once(file, name, backend, ["--mode", mode], caches)
    least = {key: min(x, warm.get(key, x)) for key, x in cold.items() if key != "first_s"}
    return {**least, "cold_s": cold["first_s"], "warm_s": warm["first_s"]}
