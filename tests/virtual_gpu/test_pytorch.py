"""What the virtual GPU promises of PyTorch's own ops. Each test runs in a new process."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.virtual_gpu import control

ROOT = Path(__file__).parents[2]


def run_on(options, *checks):
    program = f"from {__name__} import *; " + "; ".join(f"{x.__name__}()" for x in checks)
    command = [ROOT / "scripts" / "virtual-gpu", *options, sys.executable, "-c", program]
    subprocess.run(command, cwd=ROOT, check=True, timeout=600)


@pytest.mark.parametrize("arch", ["80", "90"])
def test_with_values(arch):
    checks = ops_check_and_lay_out_as_on_cuda, attention_is_the_cpu_s, graphs_replay, faults_show
    run_on(["--arch", arch], *checks)


def test_null():
    run_on(["--null"], nothing_computes)


def ops_check_and_lay_out_as_on_cuda():
    x = torch.randn(2, 4, 17, 8)
    q, mask = x.cuda(), torch.zeros(2, 4, 17, 17, device="cuda")
    with pytest.raises(RuntimeError, match="attn_bias is not correctly aligned"):
        torch.ops.aten._scaled_dot_product_efficient_attention(q, q, q, mask, False)
    with pytest.raises(RuntimeError, match="same device"):
        q + x
    # Attention's result lies by position, and then by head.
    assert F.scaled_dot_product_attention(q, q, q).stride() == (544, 8, 32, 1)
    assert torch.equal((q * 2 + 1).cpu(), x * 2 + 1)
    assert torch.equal(q[q > 0].cpu(), x[x > 0])


def attention_is_the_cpu_s():
    def results(*args):
        args = [x.detach().requires_grad_() for x in args]
        y = F.scaled_dot_product_attention(*args, is_causal=True)
        return [x.float().cpu() for x in (y, *torch.autograd.grad(y, args, y.detach()))]

    args = torch.randn(3, 2, 4, 24, 16).half()
    for kernel in ("EFFICIENT_ATTENTION", "FLASH_ATTENTION", "CUDNN_ATTENTION"):
        with sdpa_kernel(getattr(SDPBackend, kernel)):
            found = results(*args.cuda())
        torch.testing.assert_close(found, results(*args.double()), rtol=1e-2, atol=1e-2)


def graphs_replay():
    x, graph = torch.zeros(8, 8, device="cuda"), torch.cuda.CUDAGraph()
    # cuBLAS allocates as it starts, which no capture allows.
    x = x @ x
    with torch.cuda.graph(graph):
        y, draw = (x.clone() @ x).sum(), torch.rand(4, device="cuda")
    draws = []
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert y.item() == 512 * value**2
        draws.append(draw.tolist())
    assert draws[0] != draws[1]
    with pytest.raises(RuntimeError, match="capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()


def faults_show():
    """A kernel that nothing gives values is never passed over."""
    with pytest.raises(RuntimeError, match="not supported"):
        torch.cuda._sleep(1)


def nothing_computes():
    x = torch.ones(40 << 30, dtype=torch.uint8, device="cuda")
    before = control.launches()
    assert (x[:4] + 1).tolist() == [0] * 4
    assert control.launches() - before == 2
    assert torch.cuda.memory_allocated() == 40 << 30
