"""Runs the tests of the PyTorch backend, which compare it with eager PyTorch."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from bench.gpu_check.jobs import Figures

_ROOT = Path(__file__).parents[2]


def test_files() -> list[Path]:
    return sorted((_ROOT / "tests" / "torch").glob("test_*.py"))


def run_test_file(file: Path, device: str, scratch: Path) -> Figures:
    """A file fails if a module that it imports is missing, or if it skips every test."""
    report = scratch / "report.xml"
    # One line a test, so that the log of a job that timed out names the test that hung.
    options = ["--verbose", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={report}"]
    subprocess.run(
        [sys.executable, "-m", "pytest", *options, file],
        env={**os.environ, "KFUSE_TEST_DEVICE": device},
        cwd=_ROOT,
        check=True,
    )
    counts = ElementTree.parse(report).getroot()[0].attrib
    skipped = int(counts["skipped"])
    passed = int(counts["tests"]) - skipped
    assert passed, "no test ran"
    return {"passed": passed, "skipped": skipped}
