"""The simulator runs Triton's PTX as it comes, and gives PyTorch's values."""

import subprocess

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from bench.kernel_counts.launches import program_path

POINTERS = {
    torch.float32: "*fp32",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.int32: "*i32",
}


@pytest.fixture(params=[80, 90])
def run(request, tmp_path, monkeypatch):
    """Launches a kernel, whose tensors are changed in place. Gives its PTX."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    torch.manual_seed(0)

    def launch(kernel, grid, *arguments, threads=128, checks_shared=True, **constants):
        tensors = {k: x for k, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
        types = [POINTERS[x.dtype] if k in tensors else "i32" for k, x in enumerate(arguments)]
        signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
        aligned = {(k,): [["tt.divisibility", 16]] for k in tensors}
        compiled = triton.compile(
            ASTSource(kernel, signature, constants, aligned),
            GPUTarget("cuda", request.param, 32),
            {"num_warps": 4},
        )
        (tmp_path / "ptx").write_text(compiled.asm["ptx"])
        for k, x in tensors.items():
            x.view(torch.uint8).numpy().tofile(tmp_path / str(k))
        shape = [*(*grid, 1)[:2], threads, compiled.metadata.shared, int(checks_shared)]
        given = [tmp_path / str(k) if k in tensors else x for k, x in enumerate(arguments)]
        # Triton adds two pointers to scratch memory, which these kernels do not use.
        command = [tmp_path / "ptx", compiled.name, *shape, *given, 0, 0]
        finished = subprocess.run(
            [program_path("run_ptx"), *map(str, command)],
            capture_output=True,
            text=True,
            check=False,
        )
        if finished.returncode:
            raise RuntimeError(finished.stderr)
        for k, x in tensors.items():
            bits = bytearray((tmp_path / str(k)).read_bytes())
            x.copy_(torch.frombuffer(bits, dtype=x.dtype).view(x.shape))
        return compiled.asm["ptx"]

    return launch


@triton.jit
def arithmetic(x, y, results, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(x + at, at < count, eviction_policy="evict_first")
    b = tl.load(y + at, at < count, eviction_policy="evict_last")
    tl.store(results + at, a + b, at < count)
    tl.store(results + count + at, a * b, at < count)
    tl.store(results + 2 * count + at, tl.where(a > b, tl.abs(a), b), at < count)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_arithmetic_has_the_same_bits(run, dtype):
    x, y, results = (torch.randn(n, 3000).to(dtype) for n in (1, 1, 3))
    ptx = run(arithmetic, [3], x, y, results, 3000, BLOCK=1024)
    assert all(word in ptx for word in (".reqntid", ".loc", ".file", ".section", ".ptr"))
    assert torch.equal(results, torch.cat([x + y, x * y, torch.where(x > y, x.abs(), y)]))


def test_a_block_of_another_size_than_the_kernel_requires_is_refused(run):
    x = torch.zeros(3 * 128)
    with pytest.raises(RuntimeError, match=r"requires a block of \(128, 1, 1\)"):
        run(arithmetic, [1], x, x, x, 128, threads=64, BLOCK=128)


def test_an_overrun_is_found(run):
    x, results = torch.zeros(100), torch.zeros(3 * 128)
    with pytest.raises(RuntimeError, match=r"at offset 400 .* is out of bounds"):
        run(arithmetic, [1], x, x, results, 128, BLOCK=128)


@triton.jit
def softmax(x, y, length, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * length + columns
    row = tl.load(x + at, columns < length, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(y + at, powers / tl.sum(powers), columns < length)


def test_softmax(run):
    x, y = torch.randn(2, 5, 781)
    run(softmax, [5], x, y, 781, BLOCK=1024)
    torch.testing.assert_close(y, x.softmax(-1))


@triton.jit
def column_sums(x, sums, rows, COLUMNS: tl.constexpr):
    total = tl.zeros((16, COLUMNS), tl.float32)
    for first in range(16 * tl.program_id(0), rows, 16 * tl.num_programs(0)):
        row = first + tl.arange(0, 16)[:, None]
        total += tl.load(x + row * COLUMNS + tl.arange(0, COLUMNS), row < rows, 0).to(tl.float32)
    tl.atomic_add(sums + tl.arange(0, COLUMNS), tl.sum(total, 0))


def test_a_loop_a_sum_of_columns_and_atomics(run):
    x, sums = torch.randint(-9, 10, (203, 64)).bfloat16(), torch.zeros(64)
    # Each lane of a reduction stores the total that they all hold.
    with pytest.raises(RuntimeError, match=r"write of .* races with a write"):
        run(column_sums, [3], x, sums, 203, COLUMNS=64)
    run(column_sums, [3], x, sums, 203, checks_shared=False, COLUMNS=64)
    assert torch.equal(sums, x.float().sum(0))


@triton.jit
def transpose(x, y, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    tl.store(y + columns * ROWS + rows, tl.load(x + rows * COLUMNS + columns))


@pytest.mark.parametrize(("dtype", "tile"), [(torch.float16, 32), (torch.float32, 16)])
def test_a_transpose(run, dtype, tile):
    x, y = torch.randn(64, 192).to(dtype), torch.zeros(192, 64, dtype=dtype)
    ptx = run(transpose, [64 // tile, 192 // tile], x, y, ROWS=64, COLUMNS=192, TILE=tile)
    assert ("ldmatrix" in ptx) == (dtype == torch.float16)
    assert torch.equal(y, x.t())


@triton.jit
def orders(x, ascending, sums, extremes, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + at)
    tl.store(ascending + at, tl.sort(row))
    tl.store(sums + at, tl.cumsum(row, 0))
    tl.store(extremes, tl.argmax(row, 0))
    tl.store(extremes + 1, tl.min(row))


def test_a_sort_a_scan_and_extremes_of_integers(run):
    x, ascending, sums, extremes = torch.randint(-99, 99, (4, 256), dtype=torch.int32)
    run(orders, [1], x, ascending, sums, extremes, BLOCK=256)
    assert torch.equal(ascending, x.sort().values)
    assert sums.tolist() == x.cumsum(0).tolist()
    assert extremes[:2].tolist() == [x.argmax(), x.min()]
