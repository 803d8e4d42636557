"""Keeps AOTAutograd's records on the user's disk, so that a second process skips its work."""

import os
import pickle

import torch
from torch import fx

from kfuse import _native
from kfuse._native import library
from kfuse.torch._records import Record

# Under one key, which differ in their guards.
_MAX_RECORDS = 8


def is_enabled() -> bool:
    return (
        os.environ.get("KFUSE_LOCAL_CACHE") != "0"
        and not torch.compiler.config.force_disable_caches
        and torch._functorch.config.enable_autograd_cache
    )


def find(key: str, module: fx.GraphModule) -> Record | None:
    """One whose guards hold. They join TorchDynamo's."""
    examples = (node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder"))
    sizes = [x for x in examples if isinstance(x, torch.SymInt) and x.node.has_hint()]
    for record in _read(key):
        if not record.guards:
            return record
        holds = sizes[0].node.shape_env.evaluate_guards_expression
        if holds(record.guards, [x.node.hint for x in sizes]) and holds(record.guards, sizes):
            return record
    return None


def keep(key: str, record: Record) -> None:
    others = [other for other in _read(key) if other.guards != record.guards]
    data = pickle.dumps([record, *others][:_MAX_RECORDS])
    _native.call(library().kfuse_torch_cache_put, f"autograd/{key}".encode(), data, len(data))


def _read(key: str) -> list[Record]:
    """The cache checks an entry's checksum, and that only the user can have written it."""
    data = _native.call_for_bytes(library().kfuse_torch_cache_get, f"autograd/{key}".encode())
    return pickle.loads(data) if data else []
