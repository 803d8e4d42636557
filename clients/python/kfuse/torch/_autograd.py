"""What the backend changes in AOTAutograd's record of a graph, before that wraps the graph."""

from typing import Any

import torch
from torch import fx
from torch._guards import TracingContext

from kfuse.torch._rewriting import call


def _metadata() -> Any:
    context = TracingContext.try_get()
    return context and context.fw_metadata


def decline_donated_buffers() -> None:
    """A plan never writes to a saved tensor, so AOTAutograd may let a backward pass be repeated."""
    if metadata := _metadata():
        metadata.bw_donated_idxs = []


def keep_versions_of_views(forward: fx.GraphModule) -> None:
    """Lets autograd see a change of a result that views a saved tensor.

    AOTAutograd would hide that such a result is a view with _unsafe_view, which also gives it a
    version of its own. Detaching it hides as much, and keeps the version.
    """
    metadata = _metadata()
    if not (metadata and metadata.num_unsafe_view_outputs):
        return
    output: Any = forward.graph.output_node()
    results = list(output.args[0])
    with forward.graph.inserting_before(output):
        for index in metadata.unsafe_view_out_indices:
            position = metadata.num_mutated_inp_runtime_indices + index
            results[position] = call(
                forward.graph, torch.ops.aten.detach.default, results[position]
            )
    output.args = (tuple(results),)
    forward.recompile()
    metadata.num_unsafe_view_outputs = 0
