"""The results as files: one JSON object a part, and a table of all the parts in the folder."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.gpu_check.jobs import Figures, Result

_FORMAT_VERSION = 1
_REHEARSAL_NOTICE = "REHEARSAL: no GPU ran, and no time here is a GPU's."


class Report:
    """A rehearsal has files of its own, so that it never replaces or joins a GPU's results."""

    def __init__(self, folder: Path, machine: Figures, is_rehearsal: bool) -> None:
        self.is_rehearsal = is_rehearsal
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._prefix = "rehearsal" if is_rehearsal else "gpu"
        self._header = {
            "format_version": _FORMAT_VERSION,
            "rehearsal": is_rehearsal,
            "machine": machine,
        }

    def save(self, part: str, results: Sequence[Result]) -> None:
        record = {**self._header, "part": part, "results": [asdict(r) for r in results]}
        self._write(f"{part}.json", json.dumps(record, indent=1))
        self._write("table.txt", self.table())

    def table(self) -> str:
        lines: list[str] = []
        machine = None
        for file in sorted(self._folder.glob(f"{self._prefix}-*.json")):
            record = json.loads(file.read_text())
            if record["machine"] != machine:
                machine = record["machine"]
                lines += [", ".join(f"{name} {value}" for name, value in machine.items()), ""]
            lines += [f"## {record['part']}", *_align(_rows(record["results"])), ""]
        if self.is_rehearsal:
            lines = [_REHEARSAL_NOTICE, *lines, _REHEARSAL_NOTICE]
        return "\n".join(lines)

    def _write(self, name: str, text: str) -> None:
        """A run that is killed leaves whole files."""
        draft = self._folder / ".draft"
        draft.write_text(text + "\n")
        draft.replace(self._folder / f"{self._prefix}-{name}")


def _rows(results: list[dict[str, Any]]) -> list[list[str]]:
    rows = [{"job": r["name"], "outcome": r["outcome"], **_cells(r["figures"])} for r in results]
    if timed := [r["figures"] for r in results if "gpu_microseconds" in r["figures"]]:
        ratios = zip(*map(_ratios, timed), strict=True)
        means = _ratio_cells(*map(statistics.geometric_mean, ratios))
        rows.append({"job": f"geometric mean of {len(timed)}", **means})
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return [columns, *([row.get(column, "") for column in columns] for row in rows)]


def _cells(figures: Figures) -> dict[str, str]:
    if times := figures.get("gpu_microseconds"):
        return {
            **{f"{name} us": f"{time:.1f}" for name, time in times.items()},
            "kfuse GB/s": f"{figures['bytes'] / times['kfuse'] / 1e3:.0f}",
            **_ratio_cells(*_ratios(figures)),
        }
    if times := figures.get("rehearsal_microseconds"):
        return {name: f"({time:.0f} us, no GPU)" for name, time in times.items()}
    if "peak_mb" in figures:
        cells = {
            f"{backend} {key.replace('_', ' ')}": f"{figure:.{0 if key == 'peak_mb' else 2}f}"
            for key, by_backend in figures.items()
            for backend, figure in by_backend.items()
        }
        times = figures.get("gpu_ms")
        return cells | (
            {"vs inductor": f"{times['inductor'] / times['kfuse']:.2f}x"} if times else {}
        )
    return {name.replace("_", " "): str(value) for name, value in figures.items()}


def _ratios(figures: Figures) -> tuple[float, float]:
    times = figures["gpu_microseconds"]
    return times["copy"] / times["kfuse"], times["inductor"] / times["kfuse"]


def _ratio_cells(of_copy: float, against_inductor: float) -> dict[str, str]:
    return {"of copy": f"{of_copy:.0%}", "vs inductor": f"{against_inductor:.2f}x"}


def _align(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
