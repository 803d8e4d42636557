"""Lets processes share one GPU without disturbing each other's timings."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch._dynamo.callback import CallbackTrigger, callback_handler


@contextlib.contextmanager
def taking_turns(lock: Path) -> Iterator[None]:
    """Holds the lock, but while torch.compile compiles.

    TorchInductor picks among its kernels by timing them when they first run, and so in its turn.
    """
    compiles = (CallbackTrigger.DYNAMO, CallbackTrigger.LAZY_BACKWARD)
    with lock.open("w") as file:

        def leave(event: Any) -> None:
            if event.callback_trigger in compiles:
                fcntl.flock(file, fcntl.LOCK_UN)

        def enter(_: object = None) -> None:
            fcntl.flock(file, fcntl.LOCK_EX)

        enter()
        callback_handler.register_start_callback(leave)
        callback_handler.register_end_callback(enter)
        try:
            yield
        finally:
            callback_handler.remove_start_callback(leave)
            callback_handler.remove_end_callback(enter)
