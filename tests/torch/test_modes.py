"""torch.compile's modes, and the CUDA graphs that two of them replay."""

import copy

import pytest
import torch
import torch.nn.functional as F

import kfuse.torch
from kfuse.torch._launcher import Launcher
from tests.matching import assert_matches
from tests.torch.harness import DEVICE, PLACE, needs_gpu, randn

pytestmark = pytest.mark.cuda_path


@pytest.fixture(autouse=True)
def on_the_tests_device(monkeypatch):
    """torch.compile takes no options beside a mode."""
    monkeypatch.setenv("KFUSE_DEVICE", DEVICE)


@pytest.fixture
def runs(monkeypatch):
    """An item for each call of a plan, of which a replay makes none."""
    calls, run = [], Launcher.__call__

    def noting(*args):
        calls.append(None)
        return run(*args)

    monkeypatch.setattr(Launcher, "__call__", noting)
    return calls


def replayed(fn, **keywords):
    return torch.compile(fn, backend="kfuse", mode="reduce-overhead", **keywords)


def obstacles():
    return [report.no_cuda_graph for report in kfuse.torch.reports()]


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"])
def test_mode(mode, runs):
    fused = torch.compile(lambda x: x.softmax(-1) * 2, backend="kfuse", mode=mode)
    for _ in range(4):
        x = randn(8, 64)
        torch.testing.assert_close(fused(x), x.softmax(-1) * 2)
    asks_for_replays = "no-cudagraphs" not in mode
    assert len(runs) == (2 if asks_for_replays and DEVICE == "cuda" else 4)
    assert obstacles() == [
        "the simulator has none" if asks_for_replays and DEVICE == "sim" else None
    ]


@needs_gpu
def test_ten_training_steps(runs):
    def train(model, wrap, dtype):
        optimizer, history = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), []
        loss_of = wrap(lambda x, y: F.cross_entropy(model(x), y))
        for x, y in batches:
            optimizer.zero_grad()
            loss = loss_of(x.to(dtype), y)
            loss.backward()
            optimizer.step()
            history.append(loss.detach().clone())
        return torch.stack(history), *model.state_dict().values()

    nn = torch.nn
    layers = (
        nn.Conv2d(3, 8, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.GELU(),
        nn.Flatten(),
        nn.Linear(72, 5),
    )
    model = nn.Sequential(*layers).to(PLACE)
    batches = [(randn(6, 3, 5, 5), torch.randint(5, (6,), device=PLACE)) for _ in range(10)]
    expected = [
        train(copy.deepcopy(model).to(x), lambda f: f, x) for x in (torch.float32, torch.float64)
    ]
    for triple in zip(train(model, replayed, torch.float32), *expected, strict=True):
        assert_matches(*triple)
    assert (len(runs), obstacles()) == (4, [None, None])


@needs_gpu
def test_each_size_has_a_graph_of_its_own(runs):
    fused, w = replayed(lambda x, w: (x @ w).relu() / x.size(0), dynamic=True), randn(4, 7)
    for rows in [3, 5, 9] * 4:
        x = randn(rows, 4)
        torch.testing.assert_close(fused(x, w), (x @ w).relu() / rows)
    assert len(runs) == 6


@needs_gpu
def test_each_replay_draws_anew_and_a_seed_repeats_it(runs):
    fused, x = replayed(lambda x: F.dropout(x, 0.5)), randn(256)
    masks = []
    for seed in (1, 2, 3, 4, 3):
        torch.manual_seed(seed)
        masks.append(tuple(fused(x).eq(0).tolist()))
    assert (len(set(masks)), masks[2], len(runs)) == (4, masks[4], 2)


@needs_gpu
def test_the_next_step_overwrites_a_result():
    fused, x = replayed(lambda x: x + 1), randn(4)
    first = fused(x)
    recorded = fused(x)
    with pytest.raises(RuntimeError, match="overwritten by a subsequent run"):
        first.tolist()
    del recorded
    assert fused(x).data_ptr() == fused(x * 2).data_ptr()


@needs_gpu
def test_a_backward_pass_can_be_repeated():
    def fn(x, w):
        return (x @ w).tanh().sum()

    fused, w = replayed(fn), randn(8, 512, requires_grad=True)
    for step in range(5):
        x = randn(512, 8)
        loss, expected = fused(x, w), torch.autograd.grad(fn(x, w), w)
        for is_kept in [True, False] if step > 2 else [False]:
            found = torch.autograd.grad(loss, w, retain_graph=is_kept)
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
        del loss, found


@torch.library.custom_op("modes::scale_by_first", mutates_args=())
def scale_by_first(x: torch.Tensor) -> torch.Tensor:
    return x * x[0].item()


scale_by_first.register_fake(torch.empty_like)


@needs_gpu
@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (lambda x, rate: x * rate, "an input is on cpu"),
        (
            lambda x, _: x.mul_(2) + 1,
            "it changes an input that is neither a parameter nor a buffer",
        ),
        (lambda x, _: x[x > 0].sum(), "gives a size or a number that depends on data"),
        (lambda x, _: scale_by_first(x + 1), "modes.scale_by_first.default waits for the GPU"),
        (lambda x, _: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "waits for the GPU"),
    ],
)
def test_a_graph_that_cannot_be_captured_runs_without_and_says_why(fn, cause, runs):
    fused = replayed(fn, fullgraph=True)
    for step in range(4):
        x, rate = randn(8), torch.tensor(step + 0.5)
        torch.testing.assert_close(fused(x.clone(), rate), fn(x, rate))
    (report,) = kfuse.torch.reports()
    assert len(runs) == 4
    assert cause in report.no_cuda_graph
    assert f"no CUDA graph: {report.no_cuda_graph}" in str(report)


@needs_gpu
def test_generate_with_nothing_but_the_backends_name(runs):
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.5,
        eos_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config).eval().to(PLACE)
    settings = {"max_new_tokens": 12, "do_sample": False, "cache_implementation": "static"}
    settings |= {"output_logits": True, "return_dict_in_generate": True}
    for _ in range(2):
        prompt = torch.randint(64, (1, 5), device=PLACE)
        expected = model.generate(prompt, disable_compile=True, **settings)
        chosen = transformers.CompileConfig(backend="kfuse")
        found = model.generate(prompt, compile_config=chosen, **settings)
        assert found.sequences.tolist() == expected.sequences.tolist()
        torch.testing.assert_close(found.logits, expected.logits, rtol=1e-3, atol=1e-3)
    assert set(obstacles()) == {None}
    assert 2 <= len(runs) <= 4
