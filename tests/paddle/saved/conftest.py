import fcntl
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@dataclass
class Saved:
    """The folder that export.py filled."""

    folder: Path

    def program(self, name):
        return self.folder / f"{name}.json"

    def runs(self, name):
        """A list of (inputs, Paddle's outputs, its outputs in float64)."""
        return pickle.loads((self.folder / f"{name}.runs").read_bytes())


@pytest.fixture(scope="session")
def saved(tmp_path_factory, worker_id):
    """Importing Paddle takes seconds, so the first worker to ask exports for them all."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "paddle"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            command = [sys.executable, "-m", "tests.paddle.saved.export", folder]
            subprocess.run(command, cwd=ROOT, check=True, timeout=600)
            (folder / "complete").touch()
    return Saved(folder)
