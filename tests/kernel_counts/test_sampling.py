"""The model of the caches and the sampling error, on a kernel whose accesses the test chooses."""

import math
import statistics

import pytest

from bench.kernel_counts import ptx
from bench.kernel_counts.launches import Buffer, Kernel, Launch
from bench.kernel_counts.sampling import Sampling, sample

MB = 1 << 20
THREADS = 128
VECTORS = THREADS * 16  # The bytes of one access by each thread.
FEW_PAIRS = Sampling(share=0, fewest_blocks=16, stretches=8)

# Each thread of the first `busy` blocks goes `passes` times through `steps` accesses.
TEMPLATE = """.version 8.0 .target sm_90 .address_size 64
.entry walk(.param .u64 x, .param .u64 indices) {{
  .reg .u64 %start, %at, %list, %index; .reg .u32 %pass, %step, %k, %v; .reg .pred %p;
  setp.ge.u32 %p, %ctaid.x, {busy}; @%p ret;
  ld.param.u64 %start, [x];
  mad.wide.u32 %start, %ctaid.x, {block}, %start;
  mad.wide.u32 %start, %tid.x, {thread}, %start;
  {prologue}
  mov.u32 %pass, 0;
PASS:
  mov.u32 %step, 0;
STEP:
  mad.wide.u32 %at, %step, {step}, %start;
  {access}
  add.u32 %step, %step, 1; setp.lt.u32 %p, %step, {steps}; @%p bra STEP;
  add.u32 %pass, %pass, 1; setp.lt.u32 %p, %pass, {passes}; @%p bra PASS;
}}"""
LOAD = "ld.global.v4.u32 {%v, %v, %v, %v}, [%at];"
STORE = "st.global.v4.u32 [%at], {%step, %step, %step, %step};"
GATHER = """ld.param.u64 %list, [indices];
  ld.global.u64 %index, [%list];
  add.u64 %start, %start, %index;"""


def walk(blocks, size=64 * MB, sampling=FEW_PAIRS, **given):
    settings = {"busy": blocks, "block": VECTORS, "thread": 16, "step": VECTORS, "steps": 1}
    settings |= {"passes": 1, "prologue": "", "access": LOAD, **given}
    kernel = Kernel("walk", TEMPLATE.format(**settings), b"", 32, 0, 0)
    buffers = Buffer("x", "u32", size), Buffer("indices", "u64", 8)
    return sample(Launch(kernel, (blocks, 1, 1), THREADS, 0, buffers), sampling).flows


def test_a_window_that_overlaps_other_lanes_and_the_next_block_is_read_once():
    (flow,) = walk(20_000, 20_000 * VECTORS + 32, step=16, steps=3)
    assert flow.touched_sectors > 3 * 20_000 * VECTORS / 32
    assert flow.memory_bytes.value == pytest.approx(20_000 * VECTORS, rel=0.02)


@pytest.mark.parametrize(("distance", "is_near"), [(1, True), (2_000, True), (40_000, False)])
def test_rows_that_three_blocks_share_are_read_once_if_those_are_near(distance, is_near):
    size = (200_000 + 2 * distance) * VECTORS
    (flow,) = walk(200_000, size, step=distance * VECTORS, steps=3)
    assert flow.memory_bytes.value == pytest.approx(size if is_near else 3 * 200_000 * VECTORS)


def test_warps_that_share_their_sectors_hold_them_longer():
    """Eight blocks read the same rows, and the next eight half of those, a warp's 8 KiB earlier.

    By itself a warp has 6 KiB of the L2 cache.
    """
    eights = "shr.u32 %k, %ctaid.x, 3; mad.wide.u32 %start, %k, 32768, %start;"
    (flow,) = walk(16_000, 2_001 * 16 * VECTORS, block=0, prologue=eights, steps=32)
    assert flow.memory_bytes.value == pytest.approx(2_000 * 16 * VECTORS, rel=0.05)


@pytest.mark.parametrize(("period", "reads"), [(10_000, 1), (40_000, 4)])
def test_a_buffer_that_distant_blocks_share_counts_once_if_it_fits_the_l2_cache(period, reads):
    wraps = f"rem.u32 %k, %ctaid.x, {period}; mad.wide.u32 %start, %k, {VECTORS}, %start;"
    (flow,) = walk(4 * period, period * VECTORS, block=0, prologue=wraps)
    assert flow.memory_bytes.value == pytest.approx(reads * period * VECTORS)


@pytest.mark.parametrize(
    ("blocks", "steps", "reads"),
    # Rows of 64 KiB fit the caches with 4 blocks on each multiprocessor, and not with 16.
    [(21120, 4, 1), (528, 32, 1), (2112, 32, 2)],
)
def test_a_second_pass_counts_if_the_resident_blocks_overflow_the_caches(blocks, steps, reads):
    (flow,) = walk(blocks, blocks * steps * VECTORS, block=steps * VECTORS, steps=steps, passes=2)
    assert flow.memory_bytes.value == reads * blocks * steps * VECTORS


def test_halves_of_a_sector_join_in_the_l1_cache_when_loaded_and_not_when_stored():
    halves = {"block": 2 * VECTORS, "thread": 32, "step": 16, "steps": 2}
    size = 10_000 * 2 * VECTORS
    (loads,), (stores,) = (walk(10_000, size, access=x, **halves) for x in (LOAD, STORE))
    assert (loads.sector_share, stores.sector_share) == (1, 0)
    for flow in loads, stores:
        assert flow.memory_bytes.value == size
        assert flow.touched_sectors == 2 * flow.fewest_sectors


def test_a_gap_wastes_its_sector():
    (flow,) = walk(10_000, block=2 * VECTORS, thread=32, access="ld.global.u32 %v, [%at];")
    assert (flow.vector_share, flow.sector_share) == (0, 0)
    assert flow.memory_bytes.value == 10_000 * 32 * THREADS
    assert flow.touched_sectors == 8 * flow.fewest_sectors


@pytest.mark.parametrize("order", [1, -1])
def test_an_element_that_a_vector_also_takes_leaves_the_share_whole(order):
    (flow,) = walk(10_000, access=" ".join([LOAD, "ld.global.u32 %v, [%at+4];"][::order]))
    assert flow.vector_share == 1


def test_an_atomic_reads_and_writes():
    flows = walk(10_000, thread=4, block=4 * THREADS, access="red.global.add.u32 [%at], 1;")
    assert [(x.writes, x.memory_bytes.value) for x in flows] == [
        (False, 10_000 * 4 * THREADS),
        (True, 10_000 * 4 * THREADS),
    ]


def test_equal_indices_are_taken_to_differ():
    table, indices = walk(10_000, block=0, prologue=GATHER)
    assert (table.is_indirect, indices.is_indirect) == (True, False)
    assert table.memory_bytes.value == 10_000 * VECTORS


def test_only_addresses_that_follow_from_data_are_indirect():
    text = """ld.param.u64 %rd1, [x];
        @%p1 ld.global.nc.v2.u32 { %r1, %r2 }, [ %rd1 + 0 ];
        st.global.u32 [%rd1+8], %r1;
        setp.lt.s32 %p2, %r2, 0;
        selp.b64 %rd2, %rd1, 0, %p2;
        red.global.add.u32 [%rd2], %r1;"""
    assert ptx.indirect_lines(text) == [6]


@pytest.mark.parametrize("busy", [9_850, 6_100, 2_900])
def test_the_error_covers_the_spread_of_the_estimates(busy):
    """The last blocks are idle. In the first case most samples have none of them."""
    estimates = [
        walk(10_000, sampling=Sampling(0, 32, 32, seed), busy=busy)[0].memory_bytes
        for seed in range(24)
    ]
    spread = math.sqrt(statistics.fmean((x.value - busy * VECTORS) ** 2 for x in estimates))
    error = statistics.fmean(x.error for x in estimates)
    assert error / 3 < spread < error * 1.5
    assert statistics.fmean(x.value for x in estimates) == pytest.approx(busy * VECTORS, abs=error)


def test_a_launch_that_runs_whole_has_no_error():
    (flow,) = walk(16, busy=11)
    assert (flow.memory_bytes.value, flow.memory_bytes.error) == (11 * VECTORS, 0)
