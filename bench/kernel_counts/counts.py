"""The counts of one workload, and the targets that they miss."""

import json
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import kfuse
import kfuse.torch
from bench.kernel_counts import sass
from bench.kernel_counts.launches import MULTIPROCESSORS, WARP_SIZE, Access, Launch, sample
from bench.kernel_counts.operands import Operand, operands_of
from bench.workloads import Workload, outputs_of

ARCH = "sm_90"
MOST_TRAFFIC = 1.05
LEAST_SHARE = 0.95
LEAST_BYTES_IN_FLIGHT = 32 * 1024
# Its statistics need all of an input that fits on no chip, so the least has two reads of that.
_READ_TWICE = {"batch_norm_relu": "input 0"}
# A launch that moves less of the bytes, such as one that adds partial sums, need not fill the GPU.
_MINOR_SHARE = 0.05
_COUNTED_STEPS = ("kernel", "memset", "memcpy")


@dataclass(frozen=True)
class Counts:
    launches: int
    max_launches: int
    least_bytes: int
    traffic: float  # Over the least.
    vector_share: float
    sector_share: float
    spill_bytes: int
    local_bytes: int
    bank_conflicts: int
    blocks: int
    # None without the machine code.
    bytes_in_flight: float | None = None
    instructions_per_byte: float | None = None

    def misses(self) -> list[str]:
        """The fields that miss their targets."""
        met = {
            "launches": self.launches <= self.max_launches,
            "traffic": self.traffic <= MOST_TRAFFIC,
            "vector_share": self.vector_share >= LEAST_SHARE,
            "sector_share": self.sector_share >= LEAST_SHARE,
            "spill_bytes": self.spill_bytes == 0,
            "local_bytes": self.local_bytes == 0,
            "bank_conflicts": self.bank_conflicts == 0,
            "blocks": self.blocks >= MULTIPROCESSORS,
            "bytes_in_flight": self.bytes_in_flight is None
            or round(self.bytes_in_flight) >= LEAST_BYTES_IN_FLIGHT,
        }
        return [field for field, is_met in met.items() if not is_met]


@dataclass(frozen=True)
class Case:
    """A workload's graph at full size."""

    graph: kfuse.Graph
    operands: dict[str, Operand]
    max_launches: int


def export(workload: Workload) -> Case:
    inputs = workload.inputs(device="meta")
    graph = kfuse.torch.export(workload.fn, tuple(inputs))
    operands = operands_of(json.loads(graph._json), inputs, outputs_of(workload.fn, *inputs))
    if name := _READ_TWICE.get(workload.fn.__name__):
        operands[name] = Operand(2 * operands[name].least_bytes)
    return Case(graph, operands, workload.max_launches)


def count(case: Case, client: kfuse.Client, with_sass: bool) -> Counts:
    plan = client.compile(case.graph, ARCH)
    steps = plan.summary()["steps"]
    if others := [kind for kind, number in steps.items() if number and kind not in _COUNTED_STEPS]:
        raise RuntimeError(f"the traffic of the plan's {others[0]} steps cannot be counted")
    with tempfile.TemporaryDirectory() as folder:
        launches, bulk_bytes = sample(plan, Path(folder))
        launches = count_broadcasts_once(launches, case.operands)
        accesses = [access for launch in launches for access in launch.accesses]
        moved = _bytes(accesses)
        major = [x for x in launches if _bytes(x.accesses) >= _MINOR_SHARE * moved]
        least_bytes = sum(operand.least_bytes for operand in case.operands.values())
        counts = Counts(
            launches=sum(steps.values()),
            max_launches=case.max_launches,
            least_bytes=least_bytes,
            traffic=(moved + bulk_bytes) / least_bytes,
            vector_share=_bytes([access for access in accesses if access.width >= 16]) / moved,
            sector_share=sum(access.bytes_in_full_sectors for access in accesses) / moved,
            spill_bytes=max(launch.spill_bytes for launch in launches),
            local_bytes=max(launch.local_bytes() for launch in launches),
            bank_conflicts=round(sum(launch.bank_conflicts for launch in launches)),
            blocks=min(launch.blocks for launch in major),
        )
        if not with_sass:
            return counts
        code = {x.cubin: sass.disassemble(x.ptx, x.cubin, ARCH) for x in launches}
    issued = sum(sass.count_instructions(code[x.cubin], x.warp_executions) for x in launches)
    return replace(
        counts,
        bytes_in_flight=min(_bytes_in_flight(x, code[x.cubin], case.operands) for x in major),
        instructions_per_byte=issued * WARP_SIZE / least_bytes,
    )


def count_broadcasts_once(launches: list[Launch], operands: dict[str, Operand]) -> list[Launch]:
    """Scales the accesses to each broadcast operand so that they add up to its size."""
    totals: Counter[str] = Counter()
    for launch in launches:
        for access in launch.accesses:
            totals[access.buffer] += round(access.bytes)

    def counted(access: Access) -> Access:
        if not _is_broadcast(access, operands):
            return access
        scale = operands[access.buffer].least_bytes / totals[access.buffer]
        return replace(
            access,
            bytes=access.bytes * scale,
            bytes_in_full_sectors=access.bytes_in_full_sectors * scale,
        )

    return [replace(x, accesses=list(map(counted, x.accesses))) for x in launches]


def _is_broadcast(access: Access, operands: dict[str, Operand]) -> bool:
    return access.buffer in operands and operands[access.buffer].is_broadcast


def _bytes(accesses: list[Access]) -> float:
    return sum(access.bytes for access in accesses)


def _bytes_in_flight(launch: Launch, code: list[sass.Block], operands: dict[str, Operand]) -> float:
    """On one multiprocessor. Broadcast operands come from a cache, and are left out."""
    loaded: dict[int, float] = {}
    for access in launch.accesses:
        if not access.writes and not _is_broadcast(access, operands):
            loaded[access.line] = loaded.get(access.line, 0) + access.bytes
    return launch.resident_warps() * sass.bytes_in_flight(code, launch.warp_executions, loaded)
