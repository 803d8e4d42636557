"""The scoreboard on the null GPU, on jobs whose figures can be worked out by hand."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bench.scoreboard.compile_time import covered

ROOT = Path(__file__).parents[2]
JOBS = """
import torch

class Chain(torch.nn.Module):
    def __init__(self, y):
        super().__init__()
        self.y = y

    def forward(self, x):
        return torch.sin(x + self.y) @ self.y

def job_chain(compile):
    x, y = torch.zeros(2, 1000, 1000)
    fn = compile(torch.nn.Sequential(Chain(y)))
    return lambda: fn(x).shape

def job_lookup(compile):
    table, cache = torch.zeros(2, 100_000, 500).unbind()
    table, cache, ids = table.clone(), cache.clone(), torch.zeros(2000, dtype=torch.int64)
    fn = compile(lambda: cache.index_add_(0, ids, table.index_select(0, ids)))
    return lambda: fn().shape

def job_broken(compile):
    raise ValueError("no such model")
"""


def scoreboard(folder, *arguments):
    (folder / "jobs.py").write_text(JOBS)
    command = [sys.executable, "-m", "bench.scoreboard", "--file", folder / "jobs.py"]
    finished = subprocess.run(
        [
            ROOT / "scripts" / "virtual-gpu",
            "--null",
            *command,
            "--save",
            folder / "out",
            *arguments,
        ],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    return finished, json.loads((folder / "out").read_text())


# Each tensor that is moved has 4 MB. Eager makes 8 passes over one in the chain, and a compiler 6.
# The lookup reads 2,000 rows and updates as many, and eager also stores them in between.
@pytest.mark.parametrize(
    ("job", "launches", "moved_mb"),
    [("chain", (3, 2, 2), (32, 24, 24)), ("lookup", (2, 1, 1), (20, 12, 12))],
)
def test_launches_and_bytes(tmp_path, job, launches, moved_mb):
    finished, table = scoreboard(tmp_path, job, "--rounds", "1")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    rows = [table[job][backend] for backend in ("eager", "inductor", "kfuse")]
    assert tuple(row["launches"] for row in rows) == launches
    assert [0 < row["compile_s"] < row["cold_s"] for row in rows] == [False, True, True]
    assert tuple(row["moved_mb"] for row in rows) == pytest.approx(moved_mb, rel=0.01)
    assert not any("gpu_ms" in row for row in rows)


def test_a_job_that_fails_is_named_and_fails_the_run(tmp_path):
    finished, table = scoreboard(tmp_path, "broken", "--backends", "eager")
    assert finished.returncode == 1
    assert table == {"broken": {"eager": "ValueError: no such model"}}


def test_compile_times_that_overlap_count_once():
    assert covered([(5, 6), (0, 2), (1, 3), (1.5, 2.5)]) == 4
