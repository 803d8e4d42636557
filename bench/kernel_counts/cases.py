"""A workload at full size, and the counts of its plan."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import kfuse
import kfuse.torch
from bench.kernel_counts import h100, sass
from bench.kernel_counts.counts import Counts, Observed, count
from bench.kernel_counts.launches import Launch, launches_of
from bench.kernel_counts.operands import LONG_ROWS, least_bytes
from bench.kernel_counts.sampling import Sampling, sample
from bench.workloads import Workload, outputs_of

_COUNTED_STEPS = ("kernel", "memset", "memcpy")
_SAMPLING = Sampling(share=1 / 32, fewest_blocks=64)


@dataclass(frozen=True)
class Case:
    graph: kfuse.Graph
    least_bytes: int
    max_launches: int


def export(workload: Workload) -> Case:
    inputs = workload.inputs(device="meta")
    graph = kfuse.torch.export(workload.fn, tuple(inputs))
    outputs, rows = outputs_of(workload.fn, *inputs), LONG_ROWS.get(workload.fn.__name__)
    least = least_bytes(json.loads(graph._json), inputs, outputs, rows)
    return Case(graph, least, workload.max_launches)


def count_plan(case: Case, client: kfuse.Client, with_sass: bool) -> Counts:
    plan = client.compile(case.graph, h100.ARCH)
    steps = plan.summary()["steps"]
    if others := [kind for kind, number in steps.items() if number and kind not in _COUNTED_STEPS]:
        raise RuntimeError(f"the traffic of the plan's {others[0]} steps cannot be counted")
    launches, bulk_bytes = launches_of(plan)
    return count(
        observe(launches.values(), with_sass),
        case.least_bytes,
        launches=sum(steps.values()),
        max_launches=case.max_launches,
        bulk_bytes=bulk_bytes,
    )


def observe(launches: Iterable[Launch], with_sass: bool) -> list[Observed]:
    return [
        Observed(x, sample(x, _SAMPLING), sass.disassemble(x.kernel) if with_sass else None)
        for x in launches
    ]
