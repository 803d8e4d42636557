"""Compiled plans, and plans that are loaded on a device."""

import os
import threading
from concurrent.futures import Future
from ctypes import c_void_p
from pathlib import Path
from typing import Any

from kfuse import _native
from kfuse._native import library


class Plan:
    """A compiled graph: its kernels, and all that is needed to launch them. A Client makes it."""

    def __init__(self, handle: c_void_p) -> None:
        self._handle = handle
        _native.destroy_with(self, library().kfuse_plan_destroy, handle)

    def summary(self) -> dict[str, Any]:
        """The object that `kfuse compile --json` prints."""
        return _native.call_for_json(library().kfuse_plan_summary, self._handle)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan as the server sent it, which `kfuse run` reads."""
        Path(path).write_bytes(_native.call_for_bytes(library().kfuse_plan_bytes, self._handle))


def await_plan(owner: object, *call: Any) -> Plan:
    """Makes a call that gives a plan on another thread, since Python heeds Ctrl-C only outside
    native code. That thread keeps `owner`, and so its handles, alive, should the caller have gone.
    """
    plan: Future[Plan] = Future()

    def run(_owner: object) -> None:
        try:
            plan.set_result(Plan(_native.call_for_handle(*call)))
        except Exception as error:
            plan.set_exception(error)

    threading.Thread(target=run, args=[owner], daemon=True).start()
    return plan.result()


def describe(plan: Plan) -> dict[str, Any]:
    """The plan's message without its code, as kfuse_plan_describe gives it."""
    return _native.parse_json(_native.call_for_bytes(library().kfuse_plan_describe, plan._handle))


class Executable:
    """A plan on a device."""

    def __init__(self, plan: Plan, device: str) -> None:
        self.plan = plan
        # PyTorch's own kernels assert that their indices are in range.
        load = library().kfuse_plan_load_asserting
        self.handle = _native.call_for_handle(load, plan._handle, device.encode())


# By key and device. Nothing is unloaded: Python would collect an executable at any moment, even
# while its kernels run or a CUDA graph is being captured.
_loaded: dict[tuple[str, str], Executable] = {}


def load(plan: Plan, plan_key: str, device: str) -> Executable:
    key = (plan_key, device)
    if key not in _loaded:
        _loaded[key] = Executable(plan, device)
    return _loaded[key]


def arch_of(device: str) -> str:
    return _native.call_for_bytes(library().kfuse_device_arch, device.encode()).decode()
