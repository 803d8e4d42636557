"""The backend's options, and what it does with layouts, mutation, sizes and guards."""

import re
import runpy
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch._dynamo.exc import BackendCompilerFailed

import kfuse.torch
from kfuse.torch._translation import Translation
from tests.torch.harness import (
    DEVICE,
    PLACE,
    assert_like_eager,
    compiled,
    kernel_launches,
    left_to_pytorch,
    needs_gpu,
    randn,
)


def affine(x):
    return x * 2 + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"devise": "sim"}}, "no option 'devise'"),
        ({"options": {"device": "tpu"}}, "'device' is one of .* not 'tpu'"),
        ({"options": {"numerics": "exact"}}, "'numerics' is one of .* not 'exact'"),
        ({"options": {"fallback": "no"}}, "'fallback' is one of .* not 'no'"),
        ({"options": {"server": 50051}}, "'server' is an address"),
        ({"mode": "fastest"}, "has no mode 'fastest'"),
    ],
)
def test_bad_options_are_refused_by_name(arguments, message):
    with pytest.raises(BackendCompilerFailed, match=message):
        torch.compile(affine, backend="kfuse", **arguments)(randn(4))


def test_the_environment_gives_the_default_device(monkeypatch):
    monkeypatch.setenv("KFUSE_DEVICE", "sim")
    assert torch.compile(affine, backend="kfuse")(torch.ones(4)).tolist() == [3] * 4
    assert kernel_launches() == 1


def assert_eager_with_one_warning(message, x, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for fn in (affine, lambda x: x.sin() * 3):
            assert torch.equal(torch.compile(fn, backend="kfuse", options=options)(x), fn(x))
    (warning,) = [str(w.message) for w in caught if "kfuse" in str(w.message)]
    assert message in warning
    for report in kfuse.torch.reports():
        assert report.summary is None
        assert message in report.left_to_pytorch[0][1]


def test_cpu_tensors_run_eagerly():
    assert_eager_with_one_warning("no tensor is on a GPU", torch.randn(4))


def test_an_unreachable_server_means_eager(tmp_path):
    server = f"unix:{tmp_path}/s"
    assert_eager_with_one_warning("no answer from", randn(4), device=DEVICE, server=server)


@pytest.mark.parametrize(
    "options", [{"require_server": True}, {"require_server": False, "fallback": False}]
)
def test_an_unreachable_server_can_be_an_error(tmp_path, options):
    with pytest.raises(BackendCompilerFailed, match="no answer from"):
        compiled(affine, server=f"unix:{tmp_path}/s", **options)(randn(4))


def test_strict_numerics_round_as_eager_does():
    def fn(x, y):
        return x * y + x - y

    x, y = randn(2, 256, dtype=torch.bfloat16)
    assert torch.equal(compiled(fn, numerics="strict")(x, y), fn(x, y))


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_matrix_products_obey_the_precision_setting(precision):
    x = randn(64, 64)
    fused = compiled(lambda x: (x @ x).abs(), fallback=False)
    torch.set_float32_matmul_precision(precision)
    try:
        assert torch.equal(fused(x), (x @ x).abs())
    finally:
        torch.set_float32_matmul_precision("highest")


def test_determinism_is_obeyed():
    x, index = randn(64, 8), torch.tensor([1], device=PLACE)
    torch.use_deterministic_algorithms(True)
    try:
        total = compiled(lambda x: x.sum())
        assert torch.equal(total(x), total(x))
        assert compiled(torch.empty_like)(x).isnan().all()
        with pytest.raises(RuntimeError, match="deterministic"):
            compiled(lambda x: torch.nn.functional.max_unpool1d(x[:1, :1], index[None], 2) * 2)(x)
    finally:
        torch.use_deterministic_algorithms(False)


def test_autocast():
    def fn(x):
        with torch.autocast(PLACE, torch.bfloat16):
            return (x @ x).relu()

    x = randn(8, 8)
    torch.testing.assert_close(compiled(fn, fallback=False)(x), fn(x))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.t(),
        lambda x: x[::2, 1:6],
        lambda x: x[:1].expand(5, 8),
        lambda x: x.flatten()[3:],
        lambda x: x[2, 3],
        lambda x: x[:0],
    ],
    ids=["transposed", "gaps", "expanded", "unaligned", "scalar", "empty"],
)
def test_input_layouts(view):
    assert_like_eager(lambda x: (affine(x), x.sum()), view(randn(6, 8)), fallback=False)
    assert len(kfuse.torch.reports()) == 1


def test_results_alias_as_in_eager():
    def fn(x):
        y = x.t() * 2
        product = x @ y
        views = y[1:, ::2], y[None].expand(2, -1, -1), product[1], x[1], *y.split(4)
        return y, *views, y, x, product.clone(), x.clone()

    assert_like_eager(fn, randn(6, 8), fallback=False)


def test_a_graph_of_views_needs_no_plan():
    assert_like_eager(lambda x: (x.t(), x[1:]), randn(3, 4), fallback=False)
    assert [report.summary for report in kfuse.torch.reports()] == [None]


def test_a_result_with_gaps():
    def fn(x):
        return torch.empty_strided((3, 4), (10, 2), device=x.device).copy_(x)

    assert_like_eager(fn, randn(3, 4), fallback=False)


def test_input_mutation():
    def fn(x, y, z):
        old = x.clone()
        x.copy_(y)
        y.copy_(old)
        z[1:, ::2].mul_(2)
        return x, z[0], y + 1

    assert_like_eager(fn, randn(4), randn(4), randn(4, 6)[:, 1:], fallback=False)


def test_mutation_of_inputs_that_overlap():
    def fn(x, y):
        x.add_(1)
        return y * 2

    base = torch.arange(6.0, device=PLACE)
    assert compiled(fn)(base[:4], base[2:]).tolist() == [6, 8, 8, 10]
    assert base.tolist() == [1, 2, 3, 4, 4, 5]


def test_batch_norm_updates_its_statistics():
    def fn(x, mean, variance):
        return torch.nn.functional.batch_norm(x, mean, variance, training=True)

    assert_like_eager(fn, randn(6, 3), randn(3), randn(3).abs(), fallback=False)


def test_one_plan_serves_every_size():
    def fn(x, y):
        joined = torch.cat([x[:, 1:], y * x.size(0)], 1)
        return joined.softmax(1).t(), x.mean(0), x.flatten()[::2] + 1, x.size(0) * 2

    fused = compiled(fn, dynamic=True, fallback=False)
    for rows, left, right in [(3, 5, 7), (9, 4, 2), (2, 70, 33)]:
        assert_like_eager(fn, randn(rows, left), randn(rows, right), fused=fused)
    assert len(kfuse.torch.reports()) == 1


def sizes_in_every_role(x, ids):
    picked = x.t()[ids].cumsum(0)
    return x.softmax(1), x.sum(0), torch.cat([x, x * x.size(0)], 1).flatten() + 1, picked


# TorchDynamo traces anew for a size of 0 or 1, unless it is told not to in one of these two ways.
@pytest.mark.parametrize("way", ["mark_unbacked", "backed_size_oblivious"])
def test_one_plan_serves_sizes_of_0_and_1(way):
    fused = compiled(sizes_in_every_role, dynamic=True, fallback=False)
    first = randn(3, 5), torch.tensor([4, 0, -1, 2], device=PLACE)
    if way == "mark_unbacked":
        torch._dynamo.decorators.mark_unbacked(first[0], [0, 1])
        torch._dynamo.decorators.mark_unbacked(first[1], 0)
    with torch.fx.experimental._config.patch(backed_size_oblivious=way != "mark_unbacked"):
        fused(*first)
        for rows, length, count in [(1, 6, 2), (0, 4, 1), (4, 1, 3), (2, 3, 0), (1, 1, 1)]:
            ids = torch.randint(length, (count,), device=PLACE)
            assert_like_eager(sizes_in_every_role, randn(rows, length), ids, fused=fused)
    assert len(kfuse.torch.reports()) == 1


def test_a_check_of_sizes_is_made_without_a_step():
    def fn(x):
        torch._check(x.size(0) % 3 == 0)
        return x + 1

    fused, x = compiled(fn, fallback=False, dynamic=True), randn(6)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    assert torch.equal(fused(x), x + 1)
    with pytest.raises(RuntimeError, match=r"assertion failed for expression Eq\(.*Mod"):
        fused(randn(7))


def test_a_float_is_a_constant_until_it_changes():
    def fn(x, rate, epsilon=1e-3):
        return (x + epsilon) * rate

    fused, x = compiled(fn, dynamic=True), randn(8)
    write = Translation.graph
    with mock.patch.object(Translation, "graph", autospec=True, side_effect=write) as spy:
        for rate in (0.5, 0.5, 0.25, 3.0, 0.5):
            assert_like_eager(fn, x, rate, fused=fused)
    steady, changing = (call.args[0] for call in spy.call_args_list)
    assert not steady.scalars
    assert len(changing.inputs) + len(changing.scalars) == 2
    assert left_to_pytorch() == []


def test_gradients_with_dynamic_sizes():
    def fn(x, weight):
        return (x.sin() @ weight).relu().flatten().pow(2).mean()

    fused, weight = compiled(fn, dynamic=True, fallback=False), randn(4, 6, requires_grad=True)
    for shape in [(3, 5, 4), (7, 2, 4)]:
        inputs = randn(*shape, requires_grad=True), weight
        torch.testing.assert_close(*(torch.autograd.grad(f(*inputs), inputs) for f in (fused, fn)))
    assert len(kfuse.torch.reports()) == 2


def test_an_unaligned_input_gets_a_more_general_plan():
    fused, x = compiled(affine, fallback=False), randn(68)
    for start in (0, 1, 2, 4, 3):
        assert_like_eager(affine, x[start : start + 64], fused=fused)
    first, second = kfuse.torch.reports()
    assert first.name == second.name
    assert first.summary["key"] != second.summary["key"]


def test_misses_on_alignment_are_bounded():
    fused, x = compiled(lambda *parts: sum(parts), fallback=False), randn(12)
    for unaligned in range(-1, 6):
        parts = [x[1:9] if k == unaligned else x[:8] for k in range(6)]
        torch.testing.assert_close(fused(*parts), sum(parts))
    assert len(kfuse.torch.reports()) == 4


def test_an_input_whose_address_splits_an_element_is_copied():
    def fn(x):
        return x.add_(2) * 3

    # Always on the simulator: no GPU could read it.
    x = torch.frombuffer(bytearray(34), dtype=torch.float32, offset=2)
    fused = compiled(fn, device="sim", fallback=False)
    assert [fused(x).tolist(), fused(x).tolist(), x.tolist()] == [[6] * 8, [12] * 8, [4] * 8]


def test_a_negative_integer_gets_a_more_general_plan():
    def fn(x, n):
        return x.exp() * n

    fused = compiled(fn, dynamic=True)
    assert_like_eager(fn, randn(4), 5, fused=fused)
    for n in (-3, 2**50, 6):
        assert_like_eager(fn, randn(4), n, fused=fused)
    assert len(kfuse.torch.reports()) == 2
    assert left_to_pytorch() == []


def test_saved_tensors_may_come_back_with_other_strides():
    x = randn(4, 6, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.t().contiguous(), lambda t: t.t()):
        y = compiled(torch.sin, fallback=False)(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())


def test_a_backward_pass_may_be_repeated():
    x = randn(4, 4, requires_grad=True)
    fused = compiled(lambda x: (x @ x).tanh().sum())
    (first,) = torch.autograd.grad(fused(x), x)
    loss = fused(x)
    for _ in range(2):
        assert torch.equal(torch.autograd.grad(loss, x, retain_graph=True)[0], first)


def test_a_result_that_needs_gradients_may_be_changed_in_place():
    x = randn(4, 4, requires_grad=True)
    compiled(lambda x: (x * 2).view(-1))(x).mul_(3).sum().backward()
    assert x.grad.unique().tolist() == [6]


def test_threads_share_a_compiled_function():
    def fn(x):
        return (x.abs() @ x).neg()

    fused, inputs = compiled(fn), [randn(8, 8) for _ in range(32)]
    fused(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(fused, inputs)), [fn(x) for x in inputs])


@needs_gpu
@pytest.mark.cuda_path
def test_the_current_stream_and_graph_capture():
    def fn(x):
        return (x.sin() @ x).softmax(1)

    fused, x, graph = compiled(fn), randn(64, 64), torch.cuda.CUDAGraph()
    fused(x)
    # Capture fails, or records nothing, unless all the work goes to the stream that it set.
    with torch.cuda.graph(graph):
        y = fused(x)
    x.copy_(randn(64, 64))
    graph.replay()
    torch.testing.assert_close(y, fn(x))


def test_the_example_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "torch_compile.py"))
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert losses[-1] < losses[0]
    assert kernel_launches() > 0
