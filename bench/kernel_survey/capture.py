"""Saves the graphs that torch.compile sends for some jobs, as FOLDER/JOB.NUMBER.json.

Run it on a GPU, or on the null GPU. Nothing is compiled: PyTorch runs each graph once it is saved.
"""

import argparse
import contextlib
import functools
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import kfuse
from bench.kernel_survey import architectures
from bench.scoreboard import jobs
from bench.scoreboard.runs import JOBS_FILE, caches_in, job_names
from kfuse._native import UNIMPLEMENTED
from kfuse.torch._compiled import CompiledGraph

Job = Callable[[jobs.Compile], jobs.Step]


def _jobs() -> dict[str, Job]:
    found: dict[str, Job] = {name: getattr(jobs, f"job_{name}") for name in job_names(JOBS_FILE)}
    for name in architectures.ARCHITECTURES:
        found[f"{name}_infer"] = functools.partial(architectures.inference_job, name)
        found[f"{name}_train"] = functools.partial(architectures.training_job, name)
    return found


def capture(job: Job, dynamic: bool) -> list[kfuse.Graph]:
    """The graphs of one step. With `dynamic` all sizes start as symbols, else only on a change."""
    graphs: list[kfuse.Graph] = []

    def keep(client: kfuse.Client, graph: kfuse.Graph, *settings: Any) -> kfuse.Plan:
        graphs.append(graph)
        raise kfuse.Error("the graph is only captured", UNIMPLEMENTED)

    load_plan = CompiledGraph.prepare

    def prepare(graph: CompiledGraph) -> None:
        """Were the error raised, PyTorch would take over before a backward graph is traced."""
        with contextlib.suppress(kfuse.Error):
            load_plan(graph)

    torch.compiler.reset()
    with (
        mock.patch.object(kfuse.Client, "_compile", keep),
        mock.patch.object(CompiledGraph, "prepare", prepare),
    ):
        with torch.device("cuda"):
            step = job(functools.partial(torch.compile, backend="kfuse", dynamic=dynamic or None))
        step()
    return graphs


def main() -> int:
    static = _jobs()
    known = [*static, *(f"{name}_dynamic" for name in static)]
    parser = argparse.ArgumentParser("python -m bench.kernel_survey.capture", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="by default, all that it lacks")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.jobs if name not in known]:
        parser.error(f"there is no job {unknown[0]!r}: choose from {', '.join(known)}")

    folder: Path = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    has_failed = False
    for name in arguments.jobs or [x for x in known if not (folder / f"{x}.0.json").exists()]:
        try:
            # A warm start would send no graph.
            with (
                tempfile.TemporaryDirectory() as cold,
                mock.patch.dict(os.environ, caches_in(cold)),
            ):
                graphs = capture(static[name.removesuffix("_dynamic")], name not in static)
        except Exception:
            traceback.print_exc()
            print(f"{name}: failed", flush=True)
            has_failed = True
            continue
        for stale in folder.glob(f"{name}.*.json"):
            stale.unlink()
        for number, graph in enumerate(graphs):
            graph.save(folder / f"{name}.{number}.json")
        print(f"{name}: {len(graphs)} graphs", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
