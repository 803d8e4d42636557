"""The counts of some launches, and the targets that they miss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bench.kernel_counts import h100, ptx, sass
from bench.kernel_counts.launches import Launch
from bench.kernel_counts.sampling import Sample

MOST_TRAFFIC = 1.05
LEAST_SHARE = 0.95
LEAST_BYTES_IN_FLIGHT = 32 * 1024
# A launch that moves less of the bytes, such as one that adds partial sums, need not fill the GPU.
_MINOR_SHARE = 0.05


@dataclass(frozen=True)
class Counts:
    launches: int
    max_launches: int
    least_bytes: int
    # Over the least, and its standard error.
    traffic: float
    traffic_error: float
    vector_share: float
    sector_share: float
    spill_bytes: int
    local_bytes: int
    bank_conflicts: int
    blocks: int
    # None without the machine code. The first is also None if too little is read to judge it.
    bytes_in_flight: float | None = None
    instructions_per_byte: float | None = None

    def misses(self) -> list[str]:
        """The fields that miss their targets."""
        busy_multiprocessors = min(h100.MULTIPROCESSORS, self.least_bytes // LEAST_BYTES_IN_FLIGHT)
        met = {
            "launches": self.launches <= self.max_launches,
            "traffic": self.traffic <= MOST_TRAFFIC,
            "vector_share": self.vector_share >= LEAST_SHARE,
            "sector_share": self.sector_share >= LEAST_SHARE,
            "spill_bytes": self.spill_bytes == 0,
            "local_bytes": self.local_bytes == 0,
            "bank_conflicts": self.bank_conflicts == 0,
            "blocks": self.blocks >= busy_multiprocessors,
            "bytes_in_flight": self.bytes_in_flight is None
            or round(self.bytes_in_flight) >= LEAST_BYTES_IN_FLIGHT,
        }
        return [field for field, is_met in met.items() if not is_met]


def reads_enough_to_judge(sample: Sample) -> bool:
    """Whether the launch reads as much as the whole GPU should have in flight."""
    return sample.read_bytes >= h100.MULTIPROCESSORS * LEAST_BYTES_IN_FLIGHT


@dataclass(frozen=True)
class Observed:
    """A launch, its sample, and its machine code if that is wanted."""

    launch: Launch
    sample: Sample
    code: list[sass.Block] | None

    def warp_instructions(self) -> float:
        """Those of the machine code, or without it, of the PTX."""
        if self.code is None:
            return sum(self.sample.warp_executions.values())
        return sass.count_instructions(self.code, self.sample.warp_executions)

    def bytes_in_flight(self) -> float | None:
        """On one multiprocessor.

        The target is that of a copy, whose loads are half of its traffic. A launch that mostly
        writes keeps memory as busy with fewer loads, so those count for more.
        """
        if self.code is None or not reads_enough_to_judge(self.sample):
            return None
        awaited = sass.bytes_in_flight(
            self.code, self.sample.warp_executions, self.sample.loaded_bytes
        )
        weight = max(1, self.sample.memory_bytes.value / (2 * self.sample.read_bytes))
        return self.launch.resident_warps() * awaited * weight


def count(
    observed: Sequence[Observed],
    least_bytes: int,
    *,
    launches: int = 1,
    max_launches: int = 1,
    bulk_bytes: int = 0,
) -> Counts:
    """`launches` includes the memsets and memcpys, which move `bulk_bytes`."""
    flows = [flow for x in observed for flow in x.sample.flows]
    moved = sum(flow.memory_bytes.value for flow in flows)
    share = _MINOR_SHARE * moved
    major = [x for x in observed if x.sample.memory_bytes.value >= share] or observed
    in_flight = [size for x in major if (size := x.bytes_in_flight()) is not None]
    issued = h100.WARP_SIZE * sum(x.warp_instructions() for x in observed)
    return Counts(
        launches=launches,
        max_launches=max_launches,
        least_bytes=least_bytes,
        traffic=(moved + bulk_bytes) / least_bytes,
        traffic_error=math.hypot(*(x.sample.memory_bytes.error for x in observed)) / least_bytes,
        vector_share=sum(x.vector_share * x.memory_bytes.value for x in flows) / moved,
        sector_share=sum(x.sector_share * x.memory_bytes.value for x in flows) / moved,
        spill_bytes=max(x.launch.kernel.spill_bytes for x in observed),
        local_bytes=max(ptx.local_bytes(x.launch.kernel.ptx) for x in observed),
        bank_conflicts=round(sum(x.sample.bank_conflicts for x in observed)),
        blocks=min(x.launch.blocks for x in major),
        bytes_in_flight=min(in_flight, default=None),
        instructions_per_byte=issued / least_bytes if all(x.code for x in observed) else None,
    )
