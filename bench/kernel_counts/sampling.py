"""What a launch does at full size, scaled up from a sample of its blocks in the simulator."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from bench.kernel_counts import h100, ptx
from bench.kernel_counts.estimates import Estimate, total
from bench.kernel_counts.launches import Buffer, Launch, run_program


@dataclass(frozen=True)
class Sampling:
    """How many of a launch's blocks run, in runs of neighbours from equal stretches of its grid."""

    share: float
    fewest_blocks: int
    stretches: int = 128
    seed: int = 1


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


def fits_in_l2(size: int) -> bool:
    """Whether so many bytes stay in the L2 cache, through which all else passes as well."""
    return size <= h100.L2_BYTES // 2


def request_for(launch: Launch, sampling: Sampling) -> dict[str, Any]:
    """All that the sample depends on. It names no buffer, so equal launches give equal ones."""
    positions = {buffer: k for k, buffer in enumerate(launch.buffers)}
    # A multiprocessor that has a block at all has a whole one.
    blocks = max(launch.resident_blocks(), 1)
    l1_bytes = h100.L1_BYTES - blocks * launch.shared_bytes_per_block
    return {
        "kernel": launch.kernel.name,
        "ptx": launch.kernel.ptx,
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
        "warms_up": not all(fits_in_l2(x.bytes) for x in positions),
        "blocks": max(sampling.fewest_blocks, int(sampling.share * launch.blocks)),
        "stretches": sampling.stretches,
        "seed": sampling.seed,
    }


def sample(launch: Launch, sampling: Sampling) -> Sample:
    request = request_for(launch, sampling)
    report = run_program("bench_kernel_counts", given=json.dumps(request))
    scale = launch.blocks / report["blocks"]
    run_blocks = [run["blocks"] for run in report["runs"]]
    runs = [{(int(k), writes): x for (k, writes), x in run["flows"]} for run in report["runs"]]
    loads = [(line, int(buffer), size) for (line, buffer), size in report["loaded_bytes"]]
    indirect = {buffer for line, buffer, _ in loads if line in request["indirect_lines"]}
    buffers = launch.buffers

    def flow_of(buffer: int, writes: bool) -> Flow:
        counts = [Counter(run.get((buffer, writes), {})) for run in runs]
        sums = sum(counts, Counter())
        size = buffers[buffer].bytes
        # Blocks that are far apart may share a small buffer, which no run of neighbours would show.
        level = "l2_sectors" if fits_in_l2(size) else "memory_sectors"
        moved = [h100.SECTOR_BYTES * x[level] for x in counts]
        memory_bytes = Estimate.scale_up(moved, run_blocks, launch.blocks)
        used = sums["used_bytes"]
        return Flow(
            buffer=buffer,
            writes=writes,
            is_indirect=buffer in indirect,
            memory_bytes=memory_bytes.at_most(size) if fits_in_l2(size) else memory_bytes,
            vector_share=sums["vector_bytes"] / used,
            sector_share=sums["whole_sector_bytes"] / used,
            touched_sectors=scale * sums["touched_sectors"],
            fewest_sectors=scale * sums["fewest_sectors"],
        )

    flows = [flow_of(*key) for key in sorted({key for run in runs for key in run})]
    return Sample(
        flows=flows,
        bank_conflicts=scale * report["bank_conflicts"],
        warp_executions={line: scale * count for line, count in report["warp_executions"]},
        loaded_bytes=_from_memory(loads, scale, flows),
    )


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
