"""Runs jobs, each in a process of its own.

A CUDA error spoils its process for good, and a kernel that hangs cannot be interrupted, so only
a process a job keeps one fault from hiding the other results.
"""

import contextlib
import json
import multiprocessing
import multiprocessing.connection
import os
import signal
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Figures = dict[str, Any]

_LOG_CHARACTERS = 20_000

# Jobs are forked from a process that has imported PyTorch. CUDA does not survive a fork, so that
# process must not import TorchDynamo or TorchInductor, which look for a GPU as they load.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["torch"])


class LeftOut(Exception):
    """Raised by a job that does not apply to its plan, with the reason."""


@dataclass(frozen=True)
class Job:
    name: str
    # Is given an empty folder. It returns what it measured, or raises to fail.
    work: Callable[[Path], Figures]


@dataclass(frozen=True)
class Result:
    name: str
    outcome: Literal["passed", "left out", "failed", "timed out", "not run"] = "not run"
    figures: Figures = field(default_factory=dict)
    # The end of what the job printed, if it failed or timed out.
    log: str = ""


def run_jobs(
    jobs: Sequence[Job], *, at_once: int, job_seconds: float, total_seconds: float
) -> Iterator[Result]:
    """Yields each job's result as it ends. Jobs that could not start in time yield nothing."""
    deadline = time.monotonic() + total_seconds
    waiting = deque(jobs)
    running: list[_RunningJob] = []
    try:
        while True:
            while waiting and len(running) < at_once and time.monotonic() < deadline:
                job_deadline = min(deadline, time.monotonic() + job_seconds)
                running.append(_RunningJob(waiting.popleft(), job_deadline))
            if not running:
                return
            multiprocessing.connection.wait(
                [job.process.sentinel for job in running],
                min(job.deadline for job in running) - time.monotonic(),
            )
            for job in [job for job in running if job.is_over()]:
                running.remove(job)
                yield job.finish()
    finally:
        for job in running:
            job.finish()


class _RunningJob:
    def __init__(self, job: Job, deadline: float) -> None:
        self.deadline = deadline
        self._name = job.name
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self._result = Path(self._folder.name, "result")
        self._log.touch()
        self.process = _processes.Process(target=_work, args=(job, self._log, self._result))
        self.process.start()

    def is_over(self) -> bool:
        return not self.process.is_alive() or time.monotonic() >= self.deadline

    def finish(self) -> Result:
        """Ends the job, if need be, and the programs that it started."""
        status = self.process.exitcode
        assert self.process.pid is not None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()  # It may not have made its group yet.
        with self._folder:
            if status == 0:
                return Result(self._name, *json.loads(self._result.read_text()))
            log = self._log.read_text(errors="replace")[-_LOG_CHARACTERS:]
        if status is None:
            return Result(self._name, "timed out", log=log)
        if status < 0:
            log += f"Ended by {signal.Signals(-status).name}\n"
        return Result(self._name, "failed", log=log)


def _work(job: Job, log: Path, result: Path) -> None:
    os.setsid()
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    scratch = log.with_name("scratch")
    scratch.mkdir()
    try:
        ending = "passed", job.work(scratch)
    except LeftOut as reason:
        ending = "left out", {"reason": str(reason)}
    result.write_text(json.dumps(ending))
