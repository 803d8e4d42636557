"""What aot_compile and caching_precompile save of a graph, so that a process skips TorchDynamo too.

The backend is not called there. So what is loaded checks for itself that its record still holds,
and otherwise compiles the graph anew.
"""

import hashlib
import inspect
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._dynamo.aot_compile_types import SerializableCallable
from torch._dynamo.precompile_context import BackendCacheArtifact, PrecompileContext

from kfuse.torch import _keys, _pickling, _reports
from kfuse.torch._options import read_options
from kfuse.torch._records import Record


@dataclass(frozen=True)
class Saved:
    """Later releases read it, so it holds nothing of kfuse's but as bytes."""

    # The keywords that torch.compile gave the backend.
    keywords: Mapping[str, Any]
    # The graph as TorchDynamo captured it.
    module: bytes
    # What the record was made for.
    place: torch.device | None
    setting: str
    record: bytes

    @staticmethod
    def of(
        keywords: Mapping[str, Any],
        module: fx.GraphModule,
        place: torch.device | None,
        record: Record | None,
    ) -> "Saved":
        setting = _keys.setting_of(place, read_options(**keywords)) if place and record else ""
        return Saved(keywords, _pickling.dumps(module), place, setting, pickle.dumps(record))

    def to_bytes(self) -> bytes:
        data = pickle.dumps(vars(self))
        return hashlib.sha256(data).digest() + data

    @staticmethod
    def from_bytes(whole: bytes) -> "Saved":
        digest, data = whole[:32], whole[32:]
        if hashlib.sha256(data).digest() != digest:
            raise RuntimeError("a graph that kfuse saved is damaged: compile it again")
        return Saved(**pickle.loads(data))

    def load(self, backend: Any, keywords: Mapping[str, Any]) -> Callable[..., Any]:
        """`backend` and its `keywords` are the ones that the program asks for now."""
        place = self.place if getattr(backend, "__module__", "").startswith("kfuse.") else None
        if place and self.setting == _keys.setting_of(place, read_options(**keywords)):
            record: Record = pickle.loads(self.record)
            return record.restore(_reports.next_name())[0]
        module = pickle.loads(self.module)
        with torch._dynamo.config.patch(caching_precompile=False):
            again = torch.compile(module, backend=backend, **keywords)
        return torch._dynamo.config.patch(caching_precompile=False)(again)  # type: ignore[no-any-return]


class Function(SerializableCallable):
    """What aot_compile needs a backend to give."""

    def __init__(self, run: Callable[..., Any], saved: Saved) -> None:
        self._run = run
        self._saved = saved

    def __call__(self, *arguments: Any) -> Any:
        return self._run(*arguments)

    @classmethod
    def serialize_compile_artifacts(cls, fn: "Function") -> bytes:
        return fn._saved.to_bytes()

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> "Function":
        from kfuse.torch import backend

        saved = Saved.from_bytes(data)
        return cls(saved.load(backend, saved.keywords), saved)


class Artifact(BackendCacheArtifact[Callable[..., Any]]):
    """What caching_precompile keeps. To it, a RuntimeError is a miss."""

    def after_deserialization(self) -> Callable[..., Any]:
        return Saved.from_bytes(self.content).load(*_backend_being_set_up())


def _backend_being_set_up() -> tuple[Any, Mapping[str, Any]]:
    """PyTorch's key is the function's alone, and it tells no artifact what loads it."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is torch.compile.__code__:
            chosen = frame.f_locals["backend"]
            if not hasattr(chosen, "kwargs"):
                break
            return chosen.compiler_fn, chosen.kwargs
        frame = frame.f_back
    raise RuntimeError("the graph was compiled by kfuse, and another backend is asked for")


def is_wanted() -> bool:
    return torch._dynamo.config.caching_precompile or torch._functorch.config.bundled_autograd_cache


def offer(module: fx.GraphModule, run: Callable[..., Any], saved: Saved) -> Function:
    if torch._dynamo.config.caching_precompile:
        PrecompileContext.record_artifact(Artifact(module._backend_id, saved.to_bytes()))  # type: ignore[arg-type]
    return Function(run, saved)
