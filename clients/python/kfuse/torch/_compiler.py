"""Compiles one FX graph on the server, or else leaves it to PyTorch as the options allow."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from torch import fx

from kfuse import _native, _plan
from kfuse._client import Client, compile_options
from kfuse._native import Error
from kfuse._plan import Plan
from kfuse.torch import _ops, _reports
from kfuse.torch._attributes import DTYPES_BY_NAME, Message
from kfuse.torch._causes import explain
from kfuse.torch._launcher import Launcher
from kfuse.torch._options import Options
from kfuse.torch._random import GENERATOR_OPS
from kfuse.torch._results import Results
from kfuse.torch._tensors import Device
from kfuse.torch._translation import Translation

_NO_SERVER = (
    _native.DEADLINE_EXCEEDED,
    _native.UNAVAILABLE,
    # From a server of the wrong build or with the wrong NVRTC, and in a forked process.
    _native.FAILED_PRECONDITION,
    # From a server that has lost two workers to the graph.
    _native.INTERNAL,
)
_BEYOND_KFUSE = (_native.UNIMPLEMENTED, _native.RESOURCE_EXHAUSTED)


@functools.cache
def client_for(address: str | None) -> Client:
    """The client lives as long as the process, and so does the private server."""
    return Client(address)


class Request:
    """Asks for a graph's plan, on a thread of its own.

    That thread only describes the GPU, calls the server, and times kernels if the mode tunes them.
    Loading the plan, and all that touches PyTorch, is left to the caller.
    """

    def __init__(
        self, name: str, translation: Translation, device: Device, options: Options
    ) -> None:
        self._name = name
        self._translation = translation
        self._device = device
        self._options = options
        self._results = Results(translation)
        self._process = os.getpid()
        self._answer: Future[Plan | None] = Future()
        if not self._results.outputs and not translation.has_effects:
            self._answer.set_result(None)
            return
        ask = functools.partial(
            client_for(options.server)._compile,
            translation.graph(self._results.outputs),
            compile_options(options.numerics, options.places, device=device.name),
            options.tunes,
        )
        # A daemon, so that the program does not end by waiting for a plan.
        threading.Thread(target=self._await, args=(ask,), name="kfuse", daemon=True).start()

    def _await(self, ask: Callable[[], Plan]) -> None:
        try:
            self._answer.set_result(ask())
        except Exception as error:
            self._answer.set_exception(error)

    @property
    def is_answered(self) -> bool:
        return self._answer.done()

    def launcher(self) -> Launcher:
        """Waits for the answer. Loads and reports the plan, or raises the error."""
        if not self.is_answered and os.getpid() != self._process:
            raise Error("the process forked while it awaited a plan", _native.FAILED_PRECONDITION)
        plan, options = self._answer.result(), self._options
        launch = functools.partial(Launcher, self._translation, self._results, self._device)
        if plan is None:
            _reports.record(_reports.Report(self._name, None, ()))
            return launch(None, False)
        summary = plan.summary()
        watches = options.replays and self._device.place.type == "cuda"
        launcher = launch(_plan.load(plan, summary["key"], self._device.name), watches)
        symbols = self._translation.symbols
        sizes = symbols.sizes_at(self._translation.typical_symbols[: len(symbols.by_expression)])
        left = explain(launcher.outline["externals"], self._translation.sites, sizes)
        live = sorted(map(_named_bytes, launcher.outline["live_at_peak"]), key=lambda x: -x[1])
        _reports.record(_reports.Report(self._name, summary, left, tuple(live)))
        if not options.fallback:
            asked = {*GENERATOR_OPS, *options.disabled_ops}
            unasked = [(op, reason) for op, reason in left if op not in asked]
            _refuse(self._name, [(op, why) for op, why in unasked if not _ops.is_library_op(op)])
        return launcher


def _named_bytes(buffer: Message) -> tuple[str, int]:
    """A name such as "input bfloat16[8, 512]", and the buffer's size."""
    dtype = DTYPES_BY_NAME[buffer["dtype"]]
    name = f"{buffer['storage'].lower()} {str(dtype).removeprefix('torch.')}{buffer['shape']}"
    return name, math.prod(buffer["shape"]) * dtype.itemsize


@contextlib.contextmanager
def translating() -> Iterator[None]:
    """PyTorch traces more kinds of value than kfuse knows, and can run whatever it traces."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        reason = f"kfuse cannot translate it ({type(error).__name__}: {error})"
        raise Error(reason, _native.UNIMPLEMENTED) from error


def recover(name: str, module: fx.GraphModule, options: Options, error: Error) -> None:
    """Leaves a graph to PyTorch after `error`, unless that is a fault or the options forbid it."""
    if error.code in _NO_SERVER and not options.require_server:
        leave_to_pytorch(name, module, options, str(error), "server")
    elif error.code in _BEYOND_KFUSE or _blames_the_graph(error):
        leave_to_pytorch(name, module, options, str(error), "graph")
    else:
        raise error


def _blames_the_graph(error: Error) -> bool:
    """The server names the part of a graph that it finds invalid, which PyTorch did not."""
    parts = ("node ", "input ", "output ", "symbol ")
    return error.code == _native.INVALID_ARGUMENT and str(error).startswith(parts)


def leave_to_pytorch(
    name: str, module: fx.GraphModule, options: Options, reason: str, cause: str
) -> None:
    """Reports that PyTorch runs the whole graph. Each `cause` is warned of once."""
    report_whole(name, module, reason)
    if not options.fallback:
        _refuse(name, [("the whole graph", reason)])
    _reports.record_fallback(cause, reason)


def report_whole(name: str, module: fx.GraphModule, reason: str) -> None:
    calls = [node for node in module.graph.nodes if node.op.startswith("call_")]
    _reports.record(_reports.Report(name, None, tuple((_ops.name_of(n), reason) for n in calls)))


def _refuse(name: str, left: Iterable[tuple[str, str]]) -> None:
    if listed := "; ".join(f"{op} ({reason})" for op, reason in dict.fromkeys(left)):
        raise RuntimeError(f'"fallback" is False, and {name} leaves to PyTorch: {listed}')
