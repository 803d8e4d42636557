"""The survey's checks, and its tables."""

from collections.abc import Sequence

from bench.kernel_counts.counts import LEAST_SHARE
from bench.kernel_counts.tables import markdown
from bench.kernel_survey.jobs import Job, Site


def passes(job: Job) -> bool:
    has_fault = any(x.finding.faults() for x in job.sites)
    return job.meeting_share >= LEAST_SHARE and not has_fault and not job.errors


def report(jobs: Sequence[Job], top: int) -> str:
    ranked = _equal_launches([site for job in jobs for site in job.sites])
    ranked.sort(key=lambda sites: -sum(x.finding.lost_us for x in sites))
    faulty = [sites for sites in ranked if sites[0].finding.faults()]
    meeting = sum(job.meeting_share >= LEAST_SHARE for job in jobs)
    errors = [error for job in jobs for error in job.errors]
    sections = [
        "Times are estimates from counts, and serve only to rank. Not measured on a GPU.",
        "## Jobs",
        _jobs_table(jobs),
        "## Launches, by the time that they lose in all jobs",
        _launches_table(ranked[:top]),
        *(["## Launches with a fault", _launches_table(faulty)] if faulty else []),
        *(["## Errors", "\n".join(errors)] if errors else []),
        f"{meeting} of {len(jobs)} jobs meet the targets in {LEAST_SHARE:.0%} of their bytes.",
        f"{len(faulty)} of {len(ranked)} distinct launches have a fault.",
    ]
    return "\n\n".join(sections)


def _equal_launches(sites: list[Site]) -> list[list[Site]]:
    groups: dict[object, list[Site]] = {}
    for site in sites:
        groups.setdefault((site.kernel, site.finding), []).append(site)
    return list(groups.values())


def _jobs_table(jobs: Sequence[Job]) -> str:
    rows = [
        [
            job.name,
            f"{len(job.sites)}",
            f"{job.least_bytes / 1e6:,.0f}",
            f"{job.meeting_share:.1%}",
            f"{sum(bool(x.finding.faults()) for x in job.sites)}",
            f"{job.busy_us:,.0f}",
            f"{job.lost_us:,.0f}",
            "yes" if passes(job) else "**no**",
        ]
        for job in jobs
    ]
    headings = ["Job", "Launches", "MB", "Meeting", "Faults", "Est. µs", "Lost µs", "Passes"]
    return markdown(headings, rows)


def _launches_table(groups: list[list[Site]]) -> str:
    headings = ["First in", "Step", "Uses", "Lost µs", "Est. µs", "Bound", "MB", "Traffic"]
    headings += ["16-byte", "Sectors", "Touched", "Blocks", "Threads", "Registers", "KiB in flight"]
    return markdown([*headings, "SASS a byte", "Misses", "Kernel"], list(map(_row, groups)))


def _row(sites: list[Site]) -> list[str]:
    site, finding = sites[0], sites[0].finding
    counts = finding.counts
    return [
        site.graph,
        f"{site.step}",
        f"{len(sites)}",
        f"{finding.lost_us * len(sites):,.0f}",
        f"{finding.busy_us:,.0f}",
        finding.bound,
        f"{counts.least_bytes / 1e6:,.0f}",
        f"{counts.traffic:.2f}",
        f"{counts.vector_share:.0%}",
        f"{counts.sector_share:.0%}",
        f"{finding.sector_excess:.1f}",
        f"{counts.blocks:,}",
        f"{site.threads}",
        f"{site.registers}",
        "" if counts.bytes_in_flight is None else f"{counts.bytes_in_flight / 1024:.1f}",
        "" if counts.instructions_per_byte is None else f"{counts.instructions_per_byte:.1f}",
        " ".join([*(f"**{fault}**" for fault in finding.faults()), *counts.misses()]),
        site.kernel.removeprefix("kfuse_"),
    ]
