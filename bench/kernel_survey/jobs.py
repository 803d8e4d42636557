"""The launches of a job's saved graphs, each with its finding."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import kfuse
from bench.kernel_counts import h100
from bench.kernel_counts.launches import Launch, launches_of
from bench.kernel_survey.findings import Finding, Findings

# What the compiler takes a symbol to be that has no hint.
_DEFAULT_HINT = 1024


@dataclass(frozen=True)
class Site:
    """A launch in a graph. Its step has the number that `kfuse explain` gives."""

    graph: str
    step: int
    kernel: str
    threads: int
    registers: int
    finding: Finding


@dataclass
class Job:
    name: str
    sites: list[Site] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def least_bytes(self) -> int:
        return sum(x.finding.counts.least_bytes for x in self.sites)

    @property
    def busy_us(self) -> float:
        return sum(x.finding.busy_us for x in self.sites)

    @property
    def lost_us(self) -> float:
        return sum(x.finding.lost_us for x in self.sites)

    @property
    def meeting_share(self) -> float:
        """Of its kernels' bytes, the share in those that meet every target."""
        counts = (x.finding.counts for x in self.sites)
        missing = sum(x.least_bytes for x in counts if x.misses())
        return 1 - missing / max(self.least_bytes, 1)


def graphs_by_job(folder: Path) -> dict[str, list[Path]]:
    """The files are named JOB.json or JOB.NUMBER.json."""
    jobs: dict[str, list[Path]] = {}
    for file in sorted(folder.glob("*.json")):
        jobs.setdefault(file.name.partition(".")[0], []).append(file)
    return jobs


def survey(name: str, graphs: list[Path], client: kfuse.Client, findings: Findings) -> Job:
    job = Job(name)
    for file in graphs:
        try:
            launches = _launches(json.loads(file.read_text()), client)
        except (kfuse.Error, RuntimeError) as error:
            job.errors.append(f"{file.name}: {error}")
            continue
        for position, launch in launches.items():
            kernel, step = launch.kernel, position + 1
            try:
                finding = findings.of(launch)
            except RuntimeError as error:
                job.errors.append(f"{file.name}, step {step}: {error}")
                continue
            if finding:
                site = Site(file.name, step, kernel.name, launch.threads, kernel.registers, finding)
                job.sites.append(site)
    return job


def _launches(graph: dict[str, Any], client: kfuse.Client) -> dict[int, Launch]:
    plan = client.compile(kfuse.Graph(graph), h100.ARCH)
    launches, _ = launches_of(plan, [_value_of(symbol) for symbol in graph.get("symbols", [])])
    return launches


def _value_of(symbol: dict[str, Any]) -> int:
    """A captured graph's hints are the sizes that it was traced with."""
    hint = int(symbol.get("hint", 0)) or _DEFAULT_HINT
    return max(int(symbol.get("min", 0)), min(hint, int(symbol.get("max", hint))))
