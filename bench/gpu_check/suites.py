"""Runs the tests of the PyTorch backend, which compare it with eager PyTorch."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from bench.gpu_check.jobs import Figures, LeftOut

_ROOT = Path(__file__).parents[2]
# What a file imports that a GPU host need not have.
_OPTIONAL_MODULES = {
    "test_imports": "grpc",
    "test_in_place": "transformers",
    "test_models": "transformers",
    "test_opinfo": "expecttest",
}


def test_files() -> list[Path]:
    return sorted((_ROOT / "tests" / "torch").glob("test_*.py"))


def run_test_file(file: Path, device: str, scratch: Path) -> Figures:
    if (module := _OPTIONAL_MODULES.get(file.stem)) and not find_spec(module):
        raise LeftOut(f"{module} is not installed")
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
    return {"passed": int(counts["tests"]) - skipped, "skipped": skipped}
