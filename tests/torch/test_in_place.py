"""Inputs are changed where they lie: caches, weights, statistics and custom ops' arguments."""

import copy

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import kfuse.torch
from tests.clients.cli.programs import Cli
from tests.matching import assert_matches
from tests.torch.harness import (
    PLACE,
    assert_like_eager,
    compiled,
    copied,
    needs_gpu,
    peak_bytes,
    randn,
)


def by_index_copy(cache, k, positions):
    return cache.index_copy_(2, positions, k)


def by_indexing(cache, k, positions):
    cache[:, :, positions] = k


def by_slices(cache, k, positions):
    cache[:1, :, 5:6] = k[:1]
    cache[1, :, 7] = k[1, :, 0]


def positions_at(*numbers):
    return torch.tensor(numbers, device=PLACE)


class Uses(TorchDispatchMode):
    """Notes each op that PyTorch runs outside the compiler, with the address of each operand."""

    def __init__(self):
        super().__init__()
        self.log = []

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        operands = args[:1] if op is torch.ops.aten.copy_.default else args
        self.log += [(str(op), x.data_ptr()) for x in operands if type(x) is torch.Tensor]
        return op(*args, **(kwargs or {}))

    def copies_to(self, tensor):
        return ("aten.copy_.default", tensor.data_ptr()) in self.log


def is_copied_back(fused, cache, *args):
    with Uses() as uses:
        fused(cache, *args)
    return uses.copies_to(cache)


def simulated_counts(step, length, dtype, folder):
    cache, k = (torch.empty(2, 3, n, 16, dtype=dtype, device="meta") for n in (length, 1))
    positions = torch.empty(1, dtype=torch.int64, device="meta")
    kfuse.torch.export(lambda *args: step(*args) is None, (cache, k, positions)).save(
        folder / "g.json"
    )
    return Cli().json("run", folder / "g.json", "--device", "sim", "--check")["counters"]


@pytest.mark.parametrize(
    ("step", "dtype"),
    [(by_index_copy, torch.bfloat16), (by_indexing, torch.float32), (by_slices, torch.float16)],
)
def test_an_update_moves_only_its_own_bytes(step, dtype, tmp_path):
    cache, k = randn(2, 3, 8, 16, dtype=dtype), randn(2, 3, 1, 16, dtype=dtype)
    fused = compiled(step, fallback=False)
    assert_like_eager(step, cache, k, positions_at(3), fused=fused)
    assert not is_copied_back(fused, cache, k, positions_at(3))

    eager, before = cache.clone(), cache._version
    fused(cache, k, positions_at(3))
    by_indexing(eager, k, positions_at(3))
    assert cache._version - before == eager._version == 1

    counts = simulated_counts(step, 1024, dtype, tmp_path)
    assert counts["written"]["bytes"] == counts["inputs"][0]["written"]["bytes"] == k.nbytes
    assert counts["inputs"][0]["read"]["bytes"] == 0
    assert counts["read"]["bytes"] < 2 * k.nbytes


def test_each_sequence_has_its_own_position_in_a_layer_of_a_transposed_cache():
    def step(cache, k, sequences, positions):
        cache[1][sequences, :, positions] = k
        cache[0, :, :, 2] += k[0]
        return cache[1, :, :, :4]

    cache = randn(2, 2, 8, 3, 4).transpose(2, 3)
    args = (randn(3, 3, 4), positions_at(1, 0, 1), positions_at(-3, 5, 5))
    fused = compiled(step, fallback=False)
    expected = cache.clone()
    for k, sequence, position in zip(*args, strict=True):
        expected[1, sequence, :, position] = k
    expected[0, :, :, 2] += args[0][0]
    assert not is_copied_back(fused, cache, *args)
    assert torch.equal(cache, expected)
    assert_like_eager(step, cache, args[0], args[1], positions_at(0, 1, 2), fused=fused)


def test_one_plan_serves_every_length_and_start():
    def step(cache, k, start):
        cache[:, start : start + k.shape[1]] = k

    fused = compiled(step, dynamic=True, fallback=False)
    for length, count, start in [(9, 2, 5), (40, 7, 30)]:
        args = (randn(3, length, 4), randn(3, count, 4), start)
        assert_like_eager(step, *args, fused=fused)
        assert not is_copied_back(fused, *copied(args))
    assert len(kfuse.torch.reports()) == 1


def test_a_value_that_outlives_the_update_is_not_the_cache():
    def reads_old(cache, k, positions):
        old = cache.clone()
        return cache.index_copy_(0, positions, k) - old

    def keeps_new(cache, k, positions):
        new = cache.index_copy(0, positions, k)
        cache.copy_(new)
        return new

    for step in (reads_old, keeps_new):
        assert_like_eager(step, randn(6, 4), randn(1, 4), positions_at(2), fallback=False)


@pytest.mark.parametrize("is_opaque", [False, True])
def test_a_cache_that_overlaps_another_argument_is_copied_back(is_opaque):
    def step(cache, other):
        cache[:1] = 7
        return cache.sum() + (other.as_strided((2,), (2,)) if is_opaque else other)

    fused = compiled(step)
    cache = torch.zeros(2, 4, device=PLACE)
    assert not is_copied_back(fused, cache, randn(4))
    assert is_copied_back(fused, cache.zero_(), cache[0])
    assert cache.tolist() == [[7] * 4, [0] * 4]
    assert not is_copied_back(fused, cache, randn(4))


def test_a_bad_position_leaves_the_cache_as_it_was():
    # Always on the simulator: on a GPU, a bad index ends the CUDA context.
    cache, k = torch.randn(2, 3, 8, 16), torch.randn(2, 3, 1, 16)
    before = cache.clone()
    with pytest.raises(kfuse.Error, match="out of range"):
        compiled(by_indexing, device="sim", fallback=False)(cache, k, torch.tensor([8]))
    assert torch.equal(cache, before)


@needs_gpu
@pytest.mark.cuda_path
def test_a_cuda_graph_replays_the_update():
    cache, k, positions = randn(2, 3, 8, 16), randn(2, 3, 1, 16), positions_at(0)
    fused = compiled(by_indexing, fallback=False)
    fused(cache, k, positions)
    expected, graph = cache.clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fused(cache, k, positions)
    for position in (2, 5):
        by_indexing(expected, k.normal_(), positions.fill_(position))
        graph.replay()
    assert torch.equal(cache, expected)


@torch.no_grad()
def test_attention_reads_the_static_cache_of_transformers_where_it_lies():
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    model = transformers.LlamaForCausalLM(config).eval().to(PLACE)
    tokens = torch.randint(32, (1, 6), device=PLACE)

    def decode(run, model):
        cache = transformers.StaticCache(config, max_cache_len=8)
        # By position, since releases of transformers differ in the cache's keyword.
        model(tokens[:, :3], None, None, cache)
        steps = [run(x.clone(), None, None, cache).logits for x in tokens[:, 3:].split(1, 1)]
        return torch.cat(steps), [x for layer in cache.layers for x in (layer.keys, layer.values)]

    with Uses() as uses:
        logits, caches = decode(compiled(model, fallback=False), model)
    read = [address for op, address in uses.log if "attention" in op or "bmm" in op]
    assert all(read.count(cache.data_ptr()) >= 3 for cache in caches)
    reference, _ = decode(model, model)
    truth, _ = decode(model.double(), model)
    assert_matches(logits, reference, truth)


def test_batch_norm_updates_its_statistics_with_no_copy():
    model = torch.nn.BatchNorm2d(4).to(PLACE)
    eager, fused = copy.deepcopy(model), compiled(model, fallback=False)
    for _ in range(2):
        x = randn(3, 4, 5, 5)
        with Uses() as uses:
            fused(x).sum().backward()
        eager(x)
        assert not any(map(uses.copies_to, model.buffers()))
    torch.testing.assert_close(model.state_dict(), eager.state_dict())


@pytest.mark.parametrize(
    ("step", "is_in_place"),
    [
        (lambda p, g: p.sub_(g, alpha=0.1), True),
        (lambda p, g: p.copy_(g.sin()), True),
        (lambda p, g: p.div_(p.norm(dim=1, keepdim=True)), True),
        (lambda p, g: (p.t() * g, p.mul_(g)), True),
        (lambda p, g: p.copy_(p.flip(0) + g), False),
    ],
)
def test_any_kernel_changes_an_input_in_place(step, is_in_place):
    args, fused = (randn(16, 16), randn(16, 16)), compiled(step, fallback=False)
    assert_like_eager(step, *args, fused=fused)
    assert is_copied_back(fused, *args) != is_in_place


@pytest.mark.cuda_path
def test_arguments_that_come_to_be_aliased_are_not_changed_in_place():
    def step(p, g):
        p.add_(g.flip(0))

    fused = compiled(step, fallback=False)
    fused(randn(4096), randn(4096))
    for start in (0, 2048):
        x = randn(8192)
        expected = x.clone()
        step(expected[:4096], expected[start : start + 4096])
        fused(x[:4096], x[start : start + 4096])
        assert torch.equal(x, expected)


@torch.library.custom_op("in_place::write_row", mutates_args=("cache",))
def write_row(cache: torch.Tensor, row: torch.Tensor) -> None:
    write_row.addresses.append(cache.data_ptr())
    cache[3] = 0
    cache[3] += row


@pytest.fixture
def written():
    write_row.addresses = []
    return write_row.addresses


@pytest.mark.usefixtures("written")
@pytest.mark.parametrize(
    "step",
    [
        lambda cache, row: write_row(cache, row * 2),
        lambda cache, row: (cache * 2, write_row(cache, row), cache + 1),
        lambda cache, row: (old := cache.clone(), write_row(cache, row), cache - old),
        lambda cache, row: (write_row(cache[1:], row), write_row(cache, row * 2), cache[4]),
        lambda cache, row: (y := cache * 2, write_row(y, row), y + cache),
        lambda cache, row: write_row(cache, cache[2].clone()),
    ],
)
def test_a_custom_op_changes_its_argument_as_in_eager(step):
    assert_like_eager(step, randn(8, 16), randn(16))


def test_a_custom_op_is_given_the_cache_itself_unless_another_argument_shows_it(written):
    fused, cache = compiled(lambda *args: write_row(*args) is None), randn(8, 16)
    assert not is_copied_back(fused, cache, randn(16))
    assert written == [cache.data_ptr()]
    fused(cache, cache[5])
    assert torch.equal(cache[3], cache[5])


@needs_gpu
@pytest.mark.cuda_path
@pytest.mark.usefixtures("written")
def test_memory_custom_op_does_not_clone_its_target():
    fused = compiled(lambda cache, row: write_row(cache, row * 2))
    cache, row = randn(4096, 64), randn(64)
    assert peak_bytes(lambda: fused(cache, row)) < cache.nbytes / 100


@needs_gpu
@pytest.mark.cuda_path
def test_memory_update_in_place():
    fused, p, g = compiled(lambda p, g: p.sub_(g, alpha=0.1)), randn(256, 256), randn(256, 256)
    assert peak_bytes(lambda: fused(p, g)) < p.nbytes / 100
