"""What a launch does at full size, scaled up from a sample of its blocks in the simulator."""

import functools
import itertools
import json
import random
import statistics
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from bench.kernel_counts import h100, ptx
from bench.kernel_counts.estimates import Estimate, total
from bench.kernel_counts.launches import Buffer, Launch, run_program

# So many bytes stay in the L2 cache, through which all else passes as well.
_KEPT_IN_L2 = h100.L2_BYTES // 2
# The runs that follow a warm-up, whose spread gives the error of a miss rate.
_WARM_RUNS = 8

Run = tuple[int, int]  # The first of some neighbouring blocks, and their number.
# The fields of caches.h's Flow in each run, by the buffer and whether it is written.
Tallies = dict[tuple[int, bool], list[Counter[str]]]


@dataclass(frozen=True)
class Sampling:
    """How many of a launch's blocks run."""

    share: float
    fewest_blocks: int
    stretches: int = 128
    seed: int = 1

    def runs(self, blocks: int, cluster: int) -> list[Run]:
        """Cuts the grid into runs, and those into equal stretches, and draws one from each stretch.

        So every block is as likely to be taken as any other.
        """
        wanted = max(self.fewest_blocks, int(self.share * blocks), cluster)
        if wanted >= blocks:
            return [(0, blocks)]
        count = min(self.stretches, wanted // cluster)
        length = wanted // cluster // count * cluster
        total = -(-blocks // length)
        draw = random.Random(self.seed).randrange
        firsts = ((k * total + draw(total)) // count * length for k in range(count))
        return [(first, min(length, blocks - first)) for first in firsts]


@dataclass(frozen=True)
class Flow:
    """The reads, or the writes, of one buffer."""

    buffer: int  # A position in the launch's buffers.
    writes: bool
    is_indirect: bool
    memory_bytes: Estimate  # Those that pass between the L2 cache and memory.
    # Of the bytes that pass the L1 cache.
    vector_share: float
    sector_share: float
    # The sectors that each instruction of a warp touches, and the fewest that could hold its bytes.
    touched_sectors: float
    fewest_sectors: float


@dataclass(frozen=True)
class Sample:
    flows: list[Flow]
    bank_conflicts: float
    # By PTX line. The bytes are those that come from memory.
    warp_executions: dict[int, float]
    loaded_bytes: dict[int, float]

    @property
    def memory_bytes(self) -> Estimate:
        return total(flow.memory_bytes for flow in self.flows)

    @property
    def read_bytes(self) -> float:
        return sum(flow.memory_bytes.value for flow in self.flows if not flow.writes)


def fits_in_l2(size: int) -> bool:
    return size <= _KEPT_IN_L2


def request_for(launch: Launch, sampling: Sampling) -> dict[str, Any]:
    """All that the sample depends on. It names no buffer, so equal launches give equal ones."""
    positions = {buffer: k for k, buffer in enumerate(launch.buffers)}
    # A multiprocessor that has a block at all has a whole one.
    blocks = max(launch.resident_blocks(), 1)
    l1_bytes = h100.L1_BYTES - blocks * launch.shared_bytes_per_block
    return {
        "kernel": launch.kernel.name,
        "ptx": launch.kernel.ptx,
        "checks_shared_memory": launch.kernel.checks_shared_memory,
        "grid": launch.grid,
        "threads": launch.threads,
        "dynamic_shared_bytes": launch.dynamic_shared_bytes,
        "buffers": [{"dtype": x.dtype, "bytes": x.bytes, "offset": x.offset} for x in positions],
        "arguments": [
            {"buffer": positions[x]} if isinstance(x, Buffer) else x for x in launch.arguments
        ],
        "indirect_lines": ptx.indirect_lines(launch.kernel.ptx),
        "l1_bytes": int(l1_bytes / (blocks * launch.warps_per_block)),
        "l2_bytes": int(h100.L2_BYTES / (h100.MULTIPROCESSORS * launch.resident_warps())),
        "l2_capacity": _KEPT_IN_L2,
        "runs": sampling.runs(launch.blocks, ptx.cluster_blocks(launch.kernel.ptx)),
        "runs_start_cold": True,
    }


def sample(launch: Launch, sampling: Sampling) -> Sample:
    request = request_for(launch, sampling)
    report = run_program("bench_kernel_counts", given=json.dumps(request))
    run_blocks = [count for _, count in request["runs"]]
    scale = launch.blocks / sum(run_blocks)
    loads = [(line, int(buffer), size) for (line, buffer), size in report["loaded_bytes"]]
    indirect = {buffer for line, buffer, _ in loads if line in request["indirect_lines"]}

    flows, tallies = [], _tallies(report["runs"])
    for (buffer, writes), runs in tallies.items():
        sums = sum(runs, Counter())
        l2_bytes = [h100.SECTOR_BYTES * run["l2_sectors"] for run in runs]
        flow = Flow(
            buffer=buffer,
            writes=writes,
            is_indirect=buffer in indirect,
            memory_bytes=Estimate.scale_up(l2_bytes, run_blocks, launch.blocks),
            vector_share=sums["vector_bytes"] / sums["used_bytes"],
            sector_share=sums["whole_sector_bytes"] / sums["used_bytes"],
            touched_sectors=scale * sums["touched_sectors"],
            fewest_sectors=scale * sums["fewest_sectors"],
        )
        flows.append(flow)
    flows = _behind_l2(flows, launch, request, tallies)
    return Sample(
        flows=flows,
        bank_conflicts=scale * report["bank_conflicts"],
        warp_executions={line: scale * count for line, count in report["warp_executions"]},
        loaded_bytes=_from_memory(loads, scale, flows),
    )


def _tallies(reported: list[Any]) -> Tallies:
    runs = [{(int(k), writes): x for (k, writes), x in run} for run in reported]
    keys = sorted({key for run in runs for key in run})
    return {key: [Counter(run.get(key, {})) for run in runs] for key in keys}


def _behind_l2(
    flows: list[Flow], launch: Launch, request: dict[str, Any], tallies: Tallies
) -> list[Flow]:
    """Takes what the L2 cache serves out of flows that count all that passes the L1 cache.

    Only a buffer that is passed more than once can have been served. If it does not fit the cache,
    its miss rate is that of the blocks in the middle of those that use it.
    """
    sizes = [buffer.bytes for buffer in launch.buffers]
    distinct_bytes = sum(min(x.memory_bytes.value, sizes[x.buffer]) for x in flows)

    @functools.cache
    def warm_tallies(middle: int) -> Tallies:
        reach = int(_KEPT_IN_L2 / distinct_bytes * launch.blocks)
        runs = _warm_runs(middle, reach, launch.blocks, ptx.cluster_blocks(launch.kernel.ptx))
        given = json.dumps(request | {"runs": runs, "runs_start_cold": False})
        report = run_program("bench_kernel_counts", given=given)
        return _tallies(report["runs"][1 if middle else 0 :])

    def memory_bytes(flow: Flow) -> Estimate:
        size, passed, key = sizes[flow.buffer], flow.memory_bytes, (flow.buffer, flow.writes)
        if fits_in_l2(size) or not passed.exceeds(size):
            return passed.at_most(size)
        if flow.is_indirect:
            return passed
        users = [first for (first, _), x in zip(request["runs"], tallies[key], strict=True) if x]
        runs = warm_tallies(statistics.median_low(users)).get(key)
        if not runs:
            return passed
        misses, passes = ([x[field] for x in runs] for field in ("memory_sectors", "l2_sectors"))
        missed = passed.times_ratio(misses, passes)
        # The first use of each sector misses, though it may lie outside these runs.
        return replace(missed, value=max(missed.value, size))

    return [replace(flow, memory_bytes=memory_bytes(flow)) for flow in flows]


def _warm_runs(middle: int, reach: int, blocks: int, cluster: int) -> list[Run]:
    """The blocks within `reach` before `middle`, as a warm-up, and some runs of those after it."""
    length = max(reach // _WARM_RUNS // cluster, 1) * cluster
    start = max(middle - _WARM_RUNS * length, 0)
    end = min(middle + _WARM_RUNS * length, blocks)
    edges = sorted({start, *range(middle, end, length), end})
    return [(first, after - first) for first, after in itertools.pairwise(edges)]


def _from_memory(
    loads: list[tuple[int, int, int]], scale: float, flows: list[Flow]
) -> dict[int, float]:
    """The bytes of each line, less the share of its buffer's that a cache serves."""
    requested: Counter[int] = Counter()
    for _, buffer, size in loads:
        requested[buffer] += size
    from_memory = {x.buffer: x.memory_bytes.value for x in flows if not x.writes}
    lines: dict[int, float] = {}
    for line, buffer, size in loads:
        lines[line] = lines.get(line, 0) + size * min(
            scale, from_memory[buffer] / requested[buffer]
        )
    return lines
