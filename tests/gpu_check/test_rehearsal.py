"""scripts/gpu-check itself, rehearsed on the simulator with a few jobs of each part."""

import json
import os
import subprocess
from pathlib import Path

from bench.gpu_check.cases import SCHEDULES

SCRIPT = Path(__file__).parents[2] / "scripts" / "gpu-check"


def gpu_check(folder, *arguments, **variables):
    return subprocess.run(
        [SCRIPT, "--output-dir", "results", *arguments],
        cwd=folder,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        check=False,
    )


def test_every_part_passes_and_is_labelled_a_rehearsal(tmp_path):
    jobs = ["test_client", "lstm_cell", "*/memcheck"]
    finished = gpu_check(tmp_path, "--device", "sim", *(f"--only={job}" for job in jobs))
    assert finished.returncode == 0, finished.stdout + finished.stderr

    records = [json.loads(file.read_text()) for file in (tmp_path / "results").glob("*.json")]
    assert all(record["rehearsal"] and record["machine"]["card"] == "none" for record in records)
    figures = {
        record["part"]: {result["name"]: result["figures"] for result in record["results"]}
        for record in records
    }
    assert figures["tests"]["test_client"]["passed"] > 0
    compared = figures["simulator"]["lstm_cell"]
    assert compared["equal"] == compared["elements"] == 2 * 8 * 1024
    assert len(figures["sanitizer"]) == len(SCHEDULES)
    timed = figures["timing"]["lstm_cell"]
    assert timed["bytes"] == 4 * 8 * (4096 + 3 * 1024)
    assert set(timed["rehearsal_microseconds"]) == {"kfuse", "eager", "inductor", "copy"}
    assert "gpu_microseconds" not in timed
    table = (tmp_path / "results" / "rehearsal-table.txt").read_text()
    assert table.startswith("REHEARSAL")
    assert table in finished.stdout
    assert "GB/s" not in table


def test_with_no_gpu_it_fails_and_writes_nothing(tmp_path):
    finished = gpu_check(tmp_path, CUDA_VISIBLE_DEVICES="")
    assert finished.returncode == 2
    assert "finds no GPU" in finished.stderr
    assert not (tmp_path / "results").exists()
