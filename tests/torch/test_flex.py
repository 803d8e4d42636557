"""flex_attention runs as the kernels that PyTorch has for it, in both passes."""

import contextlib

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from tests.torch.harness import compiled, left_to_pytorch, needs_gpu, peak_bytes, randn
from tests.virtual_gpu import control

pytestmark = needs_gpu


def causal(length):
    return create_block_mask(lambda b, h, i, j: i >= j, None, None, length, length)


def attend(q, k, slopes, mask):
    def alibi(score, b, h, i, j):
        return score + slopes[h] * (j - i)

    return flex_attention(q * 2, k, k, alibi, mask).tanh()


@pytest.mark.cuda_path
def test_memory_flex_attention_holds_no_scores():
    q, k = (randn(1, 2, 1024, 16, dtype=torch.bfloat16, requires_grad=True) for _ in range(2))
    args, fused = (q, k, randn(2), causal(1024)), compiled(attend)
    # The virtual GPU has no values for Triton's kernels.
    muted = control.muted() if control.MODE else contextlib.nullcontext()
    with muted, torch.autograd.set_multithreading_enabled(False):
        peak = peak_bytes(lambda: torch.autograd.grad(fused(*args), (q, k), q.detach()))
    assert peak <= 10 * q.nbytes
    assert left_to_pytorch() == ["python.flex_attention", "python.flex_attention_backward"]


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_values_and_gradients(dynamic, monkeypatch):
    if control.MODE:
        # So the graph that TorchInductor would be given runs op by op.
        monkeypatch.setattr("torch._inductor.standalone_compile", lambda graph, *_, **__: graph)

    def results(fn, q, k, slopes):
        y = fn(q, k, slopes, causal(q.size(2)))
        return y, *torch.autograd.grad(y.sum(), (q, k))

    fused = compiled(attend, dynamic=dynamic)
    for length in (136, 200):
        args = *(randn(2, 3, length, 16, requires_grad=True) for _ in range(2)), randn(3).abs() / 8
        expected = results(attend, *args)
        torch.testing.assert_close(results(fused, *args), expected, rtol=1e-4, atol=1e-4)


def test_what_the_kernels_cannot_take_runs_unfused_with_a_warning():
    narrow = randn(1, 2, 128, 4)
    args = (narrow, narrow, randn(2), causal(128))
    with pytest.warns(RuntimeWarning, match="flex_attention runs unfused"):
        torch.testing.assert_close(compiled(attend)(*args), attend(*args))
