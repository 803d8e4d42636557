"""A second compile skips AOTAutograd, and a saved function TorchDynamo too, if they still hold."""

import contextlib
import os
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import kfuse.torch
from kfuse.torch import _keys, _tracing
from tests.torch.harness import (
    DEVICE,
    PLACE,
    assert_gradients_like_the_cpu,
    assert_like_eager,
    compiled,
    kernel_launches,
    left_to_pytorch,
    needs_gpu,
    output_of,
    randn,
    start_python,
)


@pytest.fixture
def traces(monkeypatch, tmp_path):
    """Counts AOTAutograd's traces, from an empty cache."""
    # The private server keeps the folder that it starts with.
    compiled(lambda x: x + 1)(randn(2))
    monkeypatch.setenv("KFUSE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("KFUSE_DEVICE", DEVICE)
    monkeypatch.delenv("KFUSE_LOCAL_CACHE", raising=False)
    with mock.patch.object(_tracing, "trace", side_effect=_tracing.trace) as spy:
        yield spy


def restart():
    torch.compiler.reset()
    kfuse.torch.clear_reports()


def block(x, w):
    return (
        checkpoint(lambda x: F.silu(x @ w), x, use_reentrant=False).softmax(-1).sort().values[:, 1:]
    )


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.cuda_path
def test_a_hit_gives_the_same_values_gradients_and_reports(traces, dynamic):
    reports = []
    # The record keeps its hints, though these rows would count as another.
    for rows in (5, 7 if dynamic else 5):
        restart()
        assert_gradients_like_the_cpu(block, randn(rows, 8), randn(8, 4), dynamic=dynamic)
        reports.append([(x.summary["key"], x.left_to_pytorch) for x in kfuse.torch.reports()])
    assert traces.call_count == 1
    assert reports[0] == reports[1]


@pytest.mark.cuda_path
def test_a_hit_keeps_scalars_constants_views_and_updates(traces):
    def fn(x, cache, rate):
        cache[1].add_(x[0] * (rate / 2) + torch.tensor([1.0, 2.0, 3.0, 4.0], device=PLACE))
        return x.t(), (x * rate)[1:]

    for rate in (0.5, 3.0):
        restart()
        fused = compiled(lambda x, cache, rate: fn(x, cache, rate.cpu()))
        assert_like_eager(fn, randn(3, 4), randn(2, 4), torch.tensor(rate), fused=fused)
    assert traces.call_count == 1


def test_after_a_hit_other_arguments_still_get_their_own_plans(traces):
    def step(x, y, shift):
        x.add_(y.flip(0) + shift)

    for _ in range(2):
        restart()
        fused, x = compiled(step, dynamic=True), randn(64)
        fused(randn(8), randn(8), 3)
    for start, other, shift in [(1, 32, 3), (0, 4, 3), (0, 32, -5)]:
        expected = x.clone()
        step(expected[start:][:8], expected[other:][:8], shift)
        fused(x[start:][:8], x[other:][:8], shift)
        assert torch.equal(x, expected)


def test_a_guard_that_tracing_added_holds_after_a_hit(traces):
    def fn(x):
        return x.view(-1, 2).sum(1)[:3]

    for _ in range(2):
        restart()
        fused = compiled(fn, dynamic=True)
        for size in (12, 4):
            assert_like_eager(fn, randn(size), fused=fused)


def test_floats_and_ranges_of_sizes_are_not_taken_from_another_run(traces):
    def fn(x, rate):
        return F.leaky_relu(x * rate, rate) + (x if rate > 1 else -x)

    for rates, most in [((0.5, 0.25, 2.0), 8), ((0.25, 3.0, 0.5), 64), ((2.0, 0.75, 0.5), 8)]:
        restart()
        fused = compiled(fn, dynamic=None)
        for rate, size in zip(rates, (5, most, 3), strict=True):
            x = randn(size)
            torch._dynamo.mark_dynamic(x, 0, min=2, max=most)
            torch.testing.assert_close(fused(x, rate), fn(x, rate))


def attend(q):
    return F.scaled_dot_product_attention(q.exp(), q, q)


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def another_build(change):
    _keys.build.cache_clear()
    try:
        with change:
            yield
    finally:
        _keys.build.cache_clear()


CHANGES = {
    "numerics": lambda: {"options": {"numerics": "strict"}},
    "places": lambda: {"options": {"places": "gpu"}},
    "mode": lambda: {"mode": "reduce-overhead"},
    "disabled ops": lambda: mock.patch.dict(os.environ, KFUSE_DISABLE_OPS="exp"),
    "check": lambda: mock.patch.dict(os.environ, KFUSE_CHECK="1"),
    "no local cache": lambda: mock.patch.dict(os.environ, KFUSE_LOCAL_CACHE="0"),
    "kfuse": lambda: another_build(
        mock.patch.object(_keys, "library_path", lambda: _keys.Path(__file__))
    ),
    "pytorch": lambda: another_build(mock.patch.object(torch.version, "git_version", "later")),
    "attention": lambda: sdpa_kernel(SDPBackend.MATH),
    "autocast": lambda: torch.autocast(PLACE, torch.bfloat16),
    "determinism": deterministic,
    "tag": lambda: torch.compiler.config.patch(cache_key_tag="other"),
    "partitioner": lambda: torch._functorch.config.patch(activation_memory_budget=0.5),
}


@pytest.mark.filterwarnings("ignore:KFUSE_CHECK")
@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.cuda_path
def test_a_change_is_a_miss(traces, name):
    def run(**keywords):
        restart()
        torch.compile(attend, backend="kfuse", **keywords)(q)
        return traces.call_count

    q, change = randn(1, 2, 8, 16), CHANGES[name]()
    assert (run(), run()) == (1, 1)
    with contextlib.nullcontext() if isinstance(change, dict) else change:
        assert run(**(change if isinstance(change, dict) else {})) == 2
    assert run() == 2


@needs_gpu
@pytest.mark.cuda_path
def test_another_gpu_is_a_miss(traces, monkeypatch):
    compiled(torch.sin)(randn(4))
    restart()
    other = mock.Mock(wraps=torch.cuda.get_device_properties(0), major=9, minor=0)
    monkeypatch.setattr(_keys.torch.cuda, "get_device_properties", lambda _: other)
    compiled(torch.sin)(randn(4))
    assert traces.call_count == 2


def test_another_layout_or_need_of_gradients_is_a_miss(traces):
    for x in (randn(4, 4), randn(4, 4).t(), randn(4, 4, requires_grad=True), randn(4, 4).half()):
        restart()
        torch.testing.assert_close(compiled(torch.sin)(x), x.sin())
    assert traces.call_count == 4


def test_a_custom_ops_gradient_may_have_changed(traces):
    @torch.library.custom_op("warm_starts::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(torch.empty_like)
    x = randn(4, requires_grad=True)
    for factor in (3.0, 2.0):
        restart()
        twice.register_autograd(lambda _, gradient, factor=factor: gradient * factor)
        (gradient,) = torch.autograd.grad(compiled(twice)(x).sum(), x)
        assert gradient.tolist() == [factor] * 4


def test_a_damaged_entry_is_a_miss(traces, tmp_path):
    x = randn(4)
    compiled(torch.sin)(x)
    (file,) = (x for x in (tmp_path / "torch").iterdir() if b"aten.sin" in x.read_bytes())
    file.write_bytes(file.read_bytes().replace(b"aten.sin", b"aten.cos"))
    restart()
    torch.testing.assert_close(compiled(torch.sin)(x), x.sin())
    assert traces.call_count == 2


@torch._dynamo.config.patch(enable_aot_compile=True)
def saved_function(path, fn, *args):
    torch.compile(fn, backend="kfuse", fullgraph=True).aot_compile(
        (args, {})
    ).save_compiled_function(path)
    restart()


def loaded_function(path):
    with open(path, "rb") as file:
        return torch.compiler.load_compiled_function(file)


@pytest.mark.cuda_path
def test_a_saved_function_is_loaded_with_no_trace(traces, tmp_path):
    x, w = randn(5, 8, requires_grad=True), randn(8, 4, requires_grad=True)
    saved_function(tmp_path / "saved", block, x, w)
    assert_gradients_like_the_cpu(block, x, w, fused=loaded_function(tmp_path / "saved"))
    assert (traces.call_count, kernel_launches() > 0) == (1, True)


def test_a_stale_saved_function_is_compiled_again(traces, tmp_path, monkeypatch):
    x, w = randn(5, 8), randn(8, 4)
    saved_function(tmp_path / "saved", block, x, w)
    monkeypatch.setenv("KFUSE_DISABLE_OPS", "silu")
    assert_like_eager(block, x, w, fused=loaded_function(tmp_path / "saved"))
    assert "aten.silu.default" in left_to_pytorch()


def test_a_damaged_saved_function_is_refused(traces, tmp_path):
    file = tmp_path / "saved"
    saved_function(file, block, randn(5, 8), randn(8, 4))
    file.write_bytes(file.read_bytes().replace(b"aten.mm", b"aten.mv"))
    with pytest.raises(RuntimeError, match="is damaged"):
        loaded_function(file)


def precompiled_run(disabled, numerics):
    """Prints how many graphs TorchDynamo has captured, and what kfuse made of the last."""
    os.environ["KFUSE_DISABLE_OPS"] = disabled
    x, w = randn(5, 8), randn(8, 4)
    fused = torch.compile(block, backend="kfuse", options={"device": DEVICE, "numerics": numerics})
    torch.testing.assert_close(fused(x, w), block(x, w))
    torch.compiler.save_cache_artifacts()
    captured = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    print(
        captured, kfuse.torch.reports()[-1].summary["key"], "aten.silu.default" in left_to_pytorch()
    )


def test_caching_precompile_skips_the_capture_but_heeds_options_and_variables(tmp_path):
    def run(*settings):
        program = f"from {__name__} import precompiled_run; precompiled_run{settings}"
        variables = {"TORCH_CACHING_PRECOMPILE": "1", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
        return output_of(start_python(program, **variables)).split()

    _, key, _ = run("", "default")
    assert run("", "default") == ["0", key, "False"]
    assert run("", "strict")[1] != key
    assert run("silu", "default")[2] == "True"
