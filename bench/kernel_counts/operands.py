"""The least traffic that a workload's graph allows, whatever its kernels are."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from bench.kernel_counts import h100
from bench.kernel_counts.sampling import fits_in_l2

# Ops that read a row of their first operand for each index.
_GATHERS = {"aten.embedding.default", "aten.index_select.default"}


@dataclass(frozen=True)
class Rows:
    """How the first input is normalised or scanned: so that results need far-away elements.

    Only the blocks of a cluster are sure to run together, and so only they may wait for each other.
    Rows that need more than a cluster take a launch to reduce them and another to read them again.
    """

    # The most pieces into which the input can be cut with no cut through a row or a sector.
    pieces: int
    # A norm holds a whole row until it has the row's statistics. A scan holds only a carry.
    are_held: bool = True

    def reads(self, input_bytes: int) -> int:
        fill_the_gpu = self.pieces * h100.CLUSTER_BLOCKS >= h100.MULTIPROCESSORS
        # A multiprocessor has more bytes of registers than of shared memory.
        fit_a_cluster = input_bytes <= self.pieces * h100.CLUSTER_BLOCKS * h100.REGISTER_BYTES
        return 1 if fill_the_gpu and (fit_a_cluster or not self.are_held) else 2


# The workloads with long rows. Any other is taken to read its inputs once.
LONG_ROWS = {
    "softmax_long_rows": Rows(1024),
    "widening_softmax": Rows(512),
    "batch_norm_relu": Rows(64),
    # In each of 8 images, it takes 8 of the 32 groups to fill whole sectors.
    "group_norm_channels_last": Rows(8 * 32 // 8),
    "long_cumsum": Rows(2, are_held=False),
    "column_cumsum": Rows(4096 // 8, are_held=False),
}


def least_bytes(
    graph: dict[str, Any],
    inputs: list[torch.Tensor],
    outputs: list[torch.Tensor],
    rows: Rows | None,
) -> int:
    """Each output is written once, and each input read once. `graph` is a kfuse.v1.Graph."""
    read = [
        _bytes_read(graph, declared["name"], tensor)
        for declared, tensor in zip(graph["inputs"], inputs, strict=True)
    ]
    if rows:
        read[0] *= rows.reads(read[0])
    return sum(read) + sum(tensor.nbytes for tensor in outputs)


def _bytes_read(graph: dict[str, Any], name: str, tensor: torch.Tensor) -> int:
    """An input that only gathers read gives a row for each index, unless a cache holds it."""
    readers = [node for node in graph["nodes"] if name in node["inputs"]]
    if not all(node["op"] in _GATHERS and node["inputs"][0] == name for node in readers):
        return tensor.nbytes
    shapes = (map(int, node["result_types"][0]["shape"]) for node in readers)
    gathered = sum(map(math.prod, shapes)) * tensor.itemsize
    return min(gathered, tensor.nbytes) if fits_in_l2(tensor.nbytes) else gathered
