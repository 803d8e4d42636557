"""Counts every kernel of the graphs in a folder, and ranks them by the time that they lose.

It fails if a job does not pass the checks of docs/counts.md. bench.kernel_survey.capture fills the
folder.
"""

import argparse
import fnmatch
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kfuse
from bench.kernel_survey.findings import Findings
from bench.kernel_survey.jobs import Job, graphs_by_job, survey
from bench.kernel_survey.report import passes, report


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.kernel_survey", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="such as 'vit_*'; by default all")
    parser.add_argument("--top", type=int, default=50, help="launches to list; by default 50")
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="jobs at a time")
    arguments = parser.parse_args()
    graphs = graphs_by_job(arguments.folder)
    patterns = arguments.jobs or ["*"]
    if unmatched := [x for x in patterns if not fnmatch.filter(graphs, x)]:
        parser.error(f"{arguments.folder} has no graphs of a job {unmatched[0]!r}")
    names = [name for name in graphs if any(fnmatch.fnmatch(name, x) for x in patterns)]

    client, findings = kfuse.Client(), Findings(arguments.folder / "findings")

    def run(name: str) -> Job:
        job = survey(name, graphs[name], client, findings)
        print(f"{name}: {job.meeting_share:.1%}", file=sys.stderr)
        return job

    with ThreadPoolExecutor(arguments.workers) as pool:
        jobs = list(pool.map(run, names))
    print(report(jobs, arguments.top))
    return 0 if all(map(passes, jobs)) else 1


if __name__ == "__main__":
    sys.exit(main())
