"""Draws the slices of long suites, so that each commit runs other cases, and can run them again."""

import os
import random
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

VARIABLE = "KFUSE_SLICE_SEED"

Case = TypeVar("Case")


def fix_seed() -> None:
    """Unless the variable is set, sets it to the commit, which the tests' workers then inherit."""
    if VARIABLE not in os.environ:
        os.environ[VARIABLE] = _commit() or "0"


def draw(cases: Sequence[Case], count: int) -> list[Case]:
    """All the cases with KFUSE_WHOLE_SUITES=1, and else `count` of them."""
    if os.environ.get("KFUSE_WHOLE_SUITES") == "1":
        return list(cases)
    return random.Random(os.environ[VARIABLE]).sample(cases, count)


def _commit() -> str:
    """Empty where the sources are not a checkout."""
    if shutil.which("git") is None:
        return ""
    command = ["git", "-C", str(Path(__file__).parent), "rev-parse", "--short=12", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
