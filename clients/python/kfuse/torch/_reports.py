"""The record of what the backend did with each graph."""

import collections
import dataclasses
import itertools
import warnings
from dataclasses import dataclass
from typing import Any

from kfuse.torch._ops import is_library_op
from kfuse.torch._random import GENERATOR_OPS

_MEGABYTE = 10**6
# A report prints the tensors that make up at least one such part of its peak.
_LEAST_SHARE = 20


@dataclass(frozen=True)
class Report:
    """What became of one graph."""

    # Such as "graph 0, backward".
    name: str
    # The summary of its plan, or None if it has none.
    summary: dict[str, Any] | None
    # Each op that PyTorch runs, and why. But for a library call, that ends with the user's line.
    left_to_pytorch: tuple[tuple[str, str], ...]
    # The tensors that a call holds when it holds most, largest first, and their bytes. They are its
    # results, its temporaries and the saved tensors that it frees, at the sizes that were traced.
    live_at_peak: tuple[tuple[str, int], ...] = ()
    # Why it is not replayed as a CUDA graph, though the mode asks for that.
    no_cuda_graph: str | None = None

    @property
    def peak_bytes(self) -> int:
        return sum(size for _, size in self.live_at_peak)

    def __str__(self) -> str:
        steps = self.summary["steps"] if self.summary else {}
        launches = sum(count for kind, count in steps.items() if kind != "external")
        lines = [f"{self.name}: launches {launches}, leaves {len(self.left_to_pytorch)} to PyTorch"]
        calls = [op for op, _ in self.left_to_pytorch if is_library_op(op) or op in GENERATOR_OPS]
        costly = [(op, reason) for op, reason in self.left_to_pytorch if op not in calls]
        if costly:
            lines.append("  not fused:")
            for (op, reason), count in collections.Counter(costly).most_common():
                lines.append(f"{count:6} {op}: {reason}")
        if calls:
            counted = (f"{count} {op}" for op, count in collections.Counter(calls).most_common())
            lines.append(f"  library calls: {', '.join(counted)}")
        if obstacle := (self.summary or {}).get("tuning", {}).get("obstacle"):
            lines.append(f"  not fully tuned: {obstacle}")
        if self.no_cuda_graph:
            lines.append(f"  no CUDA graph: {self.no_cuda_graph}")
        if self.peak_bytes >= _MEGABYTE:
            lines.append(f"  peak: {self.peak_bytes / _MEGABYTE:.1f} MB")
            for (tensor, size), count in collections.Counter(self.live_at_peak).most_common():
                if count * size * _LEAST_SHARE >= self.peak_bytes:
                    lines.append(f"{count:6} {tensor}: {count * size / _MEGABYTE:.1f} MB")
        return "\n".join(lines)


_reports: list[Report] = []
_fallbacks: list[str] = []
_warned: set[str] = set()
_graph_numbers = itertools.count()


def reports() -> list[Report]:
    """One report for each graph that the backend has been given in this process, oldest first."""
    return list(_reports)


def fallbacks() -> dict[str, int]:
    """How many graphs were left whole to PyTorch, by cause: "server", "device" and "graph"."""
    return {cause: _fallbacks.count(cause) for cause in ("server", "device", "graph")}


def clear_reports() -> None:
    """Forgets the reports, the fallbacks, and which warnings have been given."""
    _reports.clear()
    _fallbacks.clear()
    _warned.clear()


def record(report: Report) -> None:
    _reports.append(report)


def next_name() -> str:
    return f"graph {next(_graph_numbers)}"


def amend(name: str, **fields: Any) -> bool:
    """Changes the reports of this name. Returns whether there are any."""
    positions = [k for k, report in enumerate(_reports) if report.name == name]
    for k in positions:
        _reports[k] = dataclasses.replace(_reports[k], **fields)
    return bool(positions)


def record_fallback(cause: str, reason: str) -> None:
    _fallbacks.append(cause)
    counted = "kfuse.torch.fallbacks() counts such graphs"
    warn_once(cause, f"kfuse leaves a graph to PyTorch: {reason} ({counted})")


def warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        warnings.warn(message, RuntimeWarning, stacklevel=2)
