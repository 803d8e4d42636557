"""What the PyTorch backend does about a server that is away, slow or unwilling."""

import threading

import pytest
import torch
from torch._dynamo.exc import BackendCompilerFailed
from torch.utils.checkpoint import checkpoint

from kfuse import Error
from kfuse.torch import _compiler, fallbacks, reports
from tests.clients.client.replicas import Code, eventually, fail, hold, python_output
from tests.torch.conftest import fresh_compiler

__all__ = ["fresh_compiler"]


@pytest.fixture(autouse=True)
def fresh_clients():
    """A port may be used again, and a client reads the environment only once."""
    _compiler.client_for.cache_clear()


def compiled(fn, replica, dynamic=False, **options):
    options |= {"device": "sim", "server": replica.address}
    return torch.compile(fn, backend="kfuse", options=options, dynamic=dynamic, fullgraph=True)


def gated(x):
    return x * x.sigmoid() + 0.5


def noisy(x):
    return torch.nn.functional.dropout(torch.nn.functional.layer_norm(x, x.shape[-1:]), 0.25)


def with_gradient(fn, x):
    torch.manual_seed(0)
    y = fn(x := x.detach().requires_grad_())
    return y, *torch.autograd.grad(y, x, torch.arange(float(y.numel())).view(y.shape))


def planned():
    return [report.name.split(", ")[1] for report in reports() if report.summary]


def test_a_warm_restart_needs_no_server(start_replica, local_cache):
    replica = start_replica()
    with_gradient(compiled(noisy, replica, dynamic=True), torch.randn(4, 8))
    assert [call.method for call in replica.calls] == ["Compile", "Compile"]
    replica.stop()
    program = f"""
        from types import SimpleNamespace
        from tests.clients.client import test_torch_backend as t
        fused = t.compiled(t.noisy, SimpleNamespace(address={replica.address!r}), dynamic=True)
        t.with_gradient(fused, t.torch.randn(50, 8))
        print(*t.planned(), *t.fallbacks().values())
    """
    assert python_output(program) == "forward backward 0 0 0\n"


def test_the_sizes_that_were_traced_are_hints_and_other_integers_are_not(start_replica):
    replica = start_replica()
    fused = compiled(lambda x, step: x.sum(1) + step, replica, dynamic=True)
    for shape, step in (((3, 700), 50), ((200, 2), 9000)):
        torch.testing.assert_close(fused(torch.ones(shape), step), torch.ones(shape).sum(1) + step)
    (call,) = replica.calls
    assert sorted(symbol.hint for symbol in call.request.graph.symbols) == [0, 3, 700]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_silent_server_costs_one_deadline(start_replica, monkeypatch, dynamic):
    monkeypatch.setenv("KFUSE_TIMEOUT", "1")
    replica, x = start_replica(*[hold(threading.Event())] * 100), torch.randn(4, 8)
    with pytest.warns(RuntimeWarning, match="no answer from") as warned:
        for fn in (gated, noisy, torch.nn.LayerNorm(8)):
            # Equal bits and equal random numbers: nothing was decomposed.
            actual = with_gradient(compiled(fn, replica, dynamic), x)
            torch.testing.assert_close(actual, with_gradient(fn, x), rtol=0, atol=0)
    assert sum("kfuse" in str(warning.message) for warning in warned) == 1
    assert fallbacks() == {"server": 3, "device": 0, "graph": 0}
    assert all(call.request == replica.calls[0].request for call in replica.calls)


def test_a_backward_graph_falls_back_by_itself(start_replica):
    replica, x = start_replica(lambda call: None, fail(Code.UNAVAILABLE, -1)), torch.randn(8)
    with pytest.warns(RuntimeWarning, match="as scripted"):
        actual = with_gradient(compiled(gated, replica), x)
    torch.testing.assert_close(actual, with_gradient(gated, x))
    assert (planned(), fallbacks()["server"]) == (["forward"], 1)


def test_a_failed_authentication_raises(start_replica):
    replica = start_replica(fail(Code.UNAUTHENTICATED))
    with pytest.raises(BackendCompilerFailed, match="as scripted"):
        compiled(gated, replica)(torch.randn(8))
    assert fallbacks()["server"] == 0


def test_in_the_background_pytorch_runs_until_each_plan_arrives(start_replica):
    forward, backward = threading.Event(), threading.Event()
    replica, x = start_replica(hold(forward)), torch.randn(4, 8)
    fused = compiled(noisy, replica, background=True, fallback=False)
    fused(x.detach().requires_grad_())
    eventually(lambda: not replica.script)
    replica.script.append(hold(backward))
    early = with_gradient(fused, x)
    assert planned() == []

    for release, parts in ((forward, ["forward"]), (backward, ["forward", "backward"])):
        release.set()
        eventually(lambda parts=parts: with_gradient(fused, x) and planned() == parts)
        torch.testing.assert_close(with_gradient(fused, x), early, rtol=1e-4, atol=1e-4)
    assert (len(replica.calls), sum(fallbacks().values())) == (2, 0)


def test_a_plan_may_arrive_between_a_checkpoint_and_its_recomputation(start_replica):
    release = threading.Event()
    fused = compiled(noisy, start_replica(hold(release)), background=True)
    x = torch.randn(4, 8, requires_grad=True)
    expected = with_gradient(fused, x)[1]
    torch.manual_seed(0)
    y = checkpoint(fused, x, use_reentrant=False)
    release.set()
    eventually(lambda: fused(x) is not None and "forward" in planned())
    y.backward(torch.arange(32.0).view(4, 8))
    torch.testing.assert_close(x.grad, expected, rtol=1e-4, atol=1e-4)


def test_a_more_general_plan_comes_in_the_background_too(start_replica):
    release, x = threading.Event(), torch.arange(9.0)
    replica = start_replica(lambda call: None, hold(release))
    fused = compiled(lambda x: x.mul_(2) + 1, replica, background=True)
    eventually(lambda: fused(torch.ones(8)) is not None and planned())
    assert torch.equal(fused(x[1:]), torch.arange(1, 9) * 2.0 + 1)
    assert (x[8], len(planned())) == (16, 1)
    release.set()
    eventually(lambda: fused(torch.ones(9)[1:]) is not None and len(planned()) == 2)
    assert len(replica.calls) == 2


def test_a_failure_in_the_background_reaches_the_caller(start_replica):
    x = torch.randn(8)
    away = compiled(torch.neg, start_replica(fail(Code.UNAVAILABLE, -1)), background=True)
    with pytest.warns(RuntimeWarning, match="as scripted"):
        eventually(lambda: torch.equal(away(x), -x) and fallbacks()["server"] == 1)

    refused = compiled(gated, start_replica(fail(Code.UNAUTHENTICATED)), background=True)
    with pytest.raises(Error, match="as scripted"):
        eventually(lambda: refused(x) is None)
    with pytest.raises(Error, match="as scripted"):
        refused(x)
