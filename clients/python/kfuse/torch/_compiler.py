"""Compiles one FX graph on the server, or else leaves it to PyTorch as the options allow."""

import functools
from collections.abc import Iterable

from torch import fx

from kfuse import _native, _plan
from kfuse._client import Client
from kfuse._native import Error
from kfuse.torch import _ops, _reports
from kfuse.torch._launcher import Launcher
from kfuse.torch._options import Options
from kfuse.torch._random import SEEDS_OP
from kfuse.torch._results import Results
from kfuse.torch._tensors import Device
from kfuse.torch._translation import Translation

# The last is what a forked process gets, since it cannot use its parent's connection.
_NO_SERVER = (_native.DEADLINE_EXCEEDED, _native.UNAVAILABLE, _native.FAILED_PRECONDITION)
_BEYOND_KFUSE = (_native.UNIMPLEMENTED, _native.RESOURCE_EXHAUSTED)


@functools.cache
def client_for(address: str | None) -> Client:
    """It lives as long as the process, and so does the private server."""
    return Client(address)


def make_launcher(
    name: str, translation: Translation, device: Device, options: Options
) -> Launcher:
    results = Results(translation)
    if not results.outputs and not translation.has_effects:
        _reports.record(_reports.Report(name, None, ()))
        return Launcher(translation, results, device, None)
    graph = translation.graph(results.outputs)
    arch = _plan.arch_of(device.name)
    plan = client_for(options.server).compile(graph, arch, options.numerics, options.places)
    executable = _plan.load(plan, device.name)
    externals = [step["external"] for step in executable.description["steps"] if "external" in step]
    left = tuple((external["op"], external["reason"]) for external in externals)
    _reports.record(_reports.Report(name, plan.summary(), left))
    if not options.fallback:
        unasked = [
            (op, reason) for op, reason in left if op not in {SEEDS_OP, *options.disabled_ops}
        ]
        _refuse(name, [(op, reason) for op, reason in unasked if not _ops.is_library_op(op)])
    return Launcher(translation, results, device, executable)


def recover(name: str, module: fx.GraphModule, options: Options, error: Error) -> None:
    """Leaves a graph to PyTorch after `error`, unless that is a fault or the options forbid it."""
    if error.code in _NO_SERVER and not options.require_server:
        leave_to_pytorch(name, module, options, str(error), "server")
    elif error.code in _BEYOND_KFUSE:
        leave_to_pytorch(name, module, options, str(error), "graph")
    else:
        raise error


def leave_to_pytorch(
    name: str, module: fx.GraphModule, options: Options, reason: str, topic: str
) -> None:
    """Reports that PyTorch runs the whole graph. Each `topic` is warned of once."""
    report_whole(name, module, reason)
    if not options.fallback:
        _refuse(name, [("the whole graph", reason)])
    _reports.warn_once(topic, f"kfuse leaves a graph to PyTorch: {reason}")


def report_whole(name: str, module: fx.GraphModule, reason: str) -> None:
    calls = [node for node in module.graph.nodes if node.op.startswith("call_")]
    _reports.record(_reports.Report(name, None, tuple((_ops.name_of(n), reason) for n in calls)))


def _refuse(name: str, left: Iterable[tuple[str, str]]) -> None:
    if listed := "; ".join(f"{op} ({reason})" for op, reason in dict.fromkeys(left)):
        raise RuntimeError(f'"fallback" is False, and {name} leaves to PyTorch: {listed}')
