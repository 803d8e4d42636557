"""Runs the tests of the PyTorch backend, which compare it with eager PyTorch."""

import html
import os
import re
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
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", *options, file],
        env={**os.environ, "KFUSE_TEST_DEVICE": device},
        cwd=_ROOT,
        check=False,
    )
    if finished.returncode:
        raise RuntimeError(f"pytest ended with {finished.returncode}. {_last_errors(report)}")
    counts = ElementTree.parse(report).getroot()[0].attrib
    skipped = int(counts["skipped"])
    passed = int(counts["tests"]) - skipped
    assert passed, "no test ran"
    return {"passed": passed, "skipped": skipped}


def _last_errors(report: Path) -> str:
    """The log's own end is pytest's summary, which names no cause."""
    text = report.read_text() if report.exists() else ""
    return " ".join(re.findall(r"^E +(.*)", html.unescape(text), re.MULTILINE)[-3:])
