"""Eager, TorchInductor and kfuse on whole jobs, side by side.

Run it on a GPU, or as: scripts/virtual-gpu --null python -m bench.scoreboard
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from bench.scoreboard.runs import BACKENDS, JOBS_FILE, Failure, cold_and_warm, job_names

# Each figure, and its digits after the point.
_COLUMNS = {
    "launches": 0,
    "moved_mb": 0,
    "peak_mb": 0,
    "host_ms": 2,
    "gpu_ms": 2,
    "compile_s": 2,
    "cold_s": 1,
    "warm_s": 1,
}


def _cells(figures: dict[str, float]) -> str:
    return "".join(
        f"{figures[key]:10.{digits}f}" if key in figures else f"{'-':>10}"
        for key, digits in _COLUMNS.items()
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.scoreboard", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="by default all")
    parser.add_argument("--file", type=Path, default=JOBS_FILE, help="another file of jobs")
    parser.add_argument("--backends", default=",".join(BACKENDS), help="by default all three")
    parser.add_argument("--mode", default="", help="torch.compile's")
    parser.add_argument("--rounds", type=int, default=3, help="of warm processes; by default 3")
    parser.add_argument("--save", type=Path, metavar="JSON", help="where to write the figures")
    arguments = parser.parse_args()
    known = job_names(arguments.file)
    if unknown := [name for name in arguments.jobs if name not in known]:
        parser.error(f"there is no job {unknown[0]!r}: choose from {', '.join(known)}")

    table: dict[str, dict[str, Any]] = {}
    has_failed = False
    print(f"{'':30}" + "".join(f"{key:>10}" for key in _COLUMNS))
    for name in arguments.jobs or known:
        backends = arguments.backends.split(",")
        rows = cold_and_warm(arguments.file, name, backends, arguments.mode, arguments.rounds)
        table[name] = {k: x.summary if isinstance(x, Failure) else x for k, x in rows.items()}
        has_failed |= any(isinstance(x, Failure) for x in rows.values())
        for backend, row in table[name].items():
            print(
                f"{name:20}{backend:10}{row if isinstance(row, str) else _cells(row)}", flush=True
            )
        if arguments.save:
            arguments.save.write_text(json.dumps(table, indent=1))
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
