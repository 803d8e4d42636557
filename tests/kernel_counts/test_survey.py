"""The survey, on graphs whose findings are known."""

import subprocess
import sys
from pathlib import Path

import torch

import kfuse
import kfuse.torch
from bench.kernel_survey.findings import Findings
from bench.kernel_survey.jobs import graphs_by_job, survey
from bench.kernel_survey.report import passes, report

ROOT = Path(__file__).parents[2]


def test_a_job_passes_only_if_its_bytes_are_in_kernels_that_meet_the_targets(tmp_path):
    x = torch.empty(512, 1024, device="meta")
    kfuse.torch.export(lambda x: x.relu(), (x,)).save(tmp_path / "dense.0.json")
    kfuse.torch.export(lambda x: x[:, ::16].relu(), (x,)).save(tmp_path / "sparse.0.json")
    client, findings = kfuse.Client(), Findings(tmp_path / "findings")
    dense, sparse = (
        survey(name, graphs, client, findings) for name, graphs in graphs_by_job(tmp_path).items()
    )
    assert dense.least_bytes == 2 * x.nbytes
    assert (dense.meeting_share, passes(dense)) == (1, True)
    assert (sparse.meeting_share, passes(sparse)) == (0, False)
    assert "1 of 2 jobs meet the targets" in report([dense, sparse], top=5)


def test_capture_saves_the_graph_that_a_job_sends(tmp_path):
    capture = [sys.executable, "-m", "bench.kernel_survey.capture", tmp_path, "adamw"]
    subprocess.run([ROOT / "scripts" / "virtual-gpu", "--null", *capture], cwd=ROOT, check=True)
    assert graphs_by_job(tmp_path) == {"adamw": [tmp_path / "adamw.0.json"]}
    assert "sqrt" in (tmp_path / "adamw.0.json").read_text()
