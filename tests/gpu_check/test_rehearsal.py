"""scripts/gpu-check, rehearsed on the virtual GPU and the simulator with a few jobs a part."""

import json
import os
import subprocess
from pathlib import Path

from bench.gpu_check.cases import SCHEDULES

SCRIPT = Path(__file__).parents[2] / "scripts" / "gpu-check"
VIRTUAL_GPU = SCRIPT.with_name("virtual-gpu")


def gpu_check(folder, *arguments, under=(), **variables):
    return subprocess.run(
        [*under, SCRIPT, "--output-dir", "results", *arguments],
        cwd=folder,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        check=False,
    )


def figures_in(folder, card):
    records = [json.loads(file.read_text()) for file in (folder / "results").glob("*.json")]
    assert all(record["rehearsal"] and record["machine"]["card"] == card for record in records)
    return {
        record["part"]: {result["name"]: result["figures"] for result in record["results"]}
        for record in records
    }


def test_every_part_passes_on_cuda_and_is_labelled_a_rehearsal(tmp_path):
    jobs = ["test_workloads", "lstm_cell", "*/memcheck", "adamw"]
    finished = gpu_check(tmp_path, *(f"--only={job}" for job in jobs), under=[VIRTUAL_GPU])
    assert finished.returncode == 0, finished.stdout + finished.stderr

    figures = figures_in(tmp_path, "virtual GPU")
    assert figures["tests"]["test_workloads"]["passed"] > 0
    compared = figures["simulator"]["lstm_cell"]
    assert compared["equal"] == compared["elements"] == 2 * 8 * 1024
    assert len(figures["sanitizer"]) == len(SCHEDULES)
    timed = figures["timing"]["lstm_cell"]
    assert timed["bytes"] == 4 * 8 * (4096 + 3 * 1024)
    assert set(timed["rehearsal_microseconds"]) == {"kfuse", "eager", "inductor", "copy"}
    assert "gpu_microseconds" not in timed
    assert set(figures["scoreboard"]["adamw"]) == {"host_ms", "peak_mb"}
    assert set(figures["scoreboard"]["adamw"]["host_ms"]) == {"kfuse", "eager", "inductor"}
    table = (tmp_path / "results" / "rehearsal-table.txt").read_text()
    assert table.startswith("REHEARSAL")
    assert table in finished.stdout
    assert "GB/s" not in table


def test_the_simulator_rehearses_too(tmp_path):
    finished = gpu_check(tmp_path, "--device", "sim", "--only=lstm_cell", "--only=adamw")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    figures = figures_in(tmp_path, "none")
    assert "rehearsal_microseconds" in figures["timing"]["lstm_cell"]
    assert "needs CUDA tensors" in figures["scoreboard"]["adamw"]["reason"]


def test_the_tests_do_not_pass_without_opinfo(tmp_path):
    (tmp_path / "expecttest.py").write_text(
        "raise ModuleNotFoundError('No module named expecttest')"
    )
    arguments = "--device", "sim", "--only=test_opinfo"
    finished = gpu_check(tmp_path, *arguments, PYTHONPATH=str(tmp_path))
    assert finished.returncode == 1
    assert "test_opinfo failed" in finished.stdout
    assert "No module named expecttest" in finished.stdout


def test_with_no_gpu_it_fails_and_writes_nothing(tmp_path):
    finished = gpu_check(tmp_path, CUDA_VISIBLE_DEVICES="")
    assert finished.returncode == 2
    assert "finds no GPU" in finished.stderr
    assert not (tmp_path / "results").exists()
