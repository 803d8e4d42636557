"""ptxas may spill to fit one more block on a multiprocessor, and is then told not to."""

import torch
import torch.nn.functional as F

import kfuse
import kfuse.torch
from bench.kernel_counts import h100
from bench.kernel_counts.launches import launches_of


def position_biases(encoder_table, decoder_table, encoder_buckets, decoder_buckets):
    """As in T5."""
    encoder, decoder = (
        F.embedding(buckets, table).permute(2, 0, 1).expand(32, -1, -1, -1)
        for table, buckets in ((encoder_table, encoder_buckets), (decoder_table, decoder_buckets))
    )
    positions = torch.arange(decoder.size(-1), device=decoder.device)
    masked = torch.where(positions <= positions[:, None], decoder, -1e38)
    return [x.to(torch.bfloat16, memory_format=torch.contiguous_format) for x in (encoder, masked)]


def test_a_kernel_that_would_spill_gets_its_registers():
    with torch.device("meta"):
        tables = [torch.empty(32, 8) for _ in range(2)]
        buckets = [torch.empty(n, n, dtype=torch.int64) for n in (512, 128)]
    graph = kfuse.torch.export(position_biases, (*tables, *buckets))
    launches, _ = launches_of(kfuse.Client().compile(graph, h100.ARCH), [])
    (launch,) = launches.values()
    assert ".minnctapersm 1" in launch.kernel.ptx
    assert launch.kernel.spill_bytes == 0
