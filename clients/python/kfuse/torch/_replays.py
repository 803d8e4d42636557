"""Replays a graph's calls as CUDA graphs, for mode="reduce-overhead".

PyTorch's trees of CUDA graphs do the capturing, as they do for TorchInductor. So all graphs share
one pool of memory, and the rules for the lifetimes of results are the same.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from kfuse.torch import _autograd, _ops, _reports
from kfuse.torch._causes import line_of, located
from kfuse.torch._compiled import CompiledGraph
from kfuse.torch._options import Options
from kfuse.torch._sizes import is_integer

Boxed = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class Capture:
    """What is known of a graph's capture before it runs."""

    part: str
    gpu: int
    # The positions of the inputs whose addresses stay the same, and of those that it changes.
    static: tuple[int, ...]
    changed: tuple[int, ...]
    # Where each result was computed. The error for an overwritten result names that place.
    stack_traces: tuple[str | None, ...]
    # Why it cannot be captured.
    obstacle: str | None


def plan_capture(
    module: fx.GraphModule, place: torch.device, options: Options, part: str
) -> Capture:
    positions = {node: k for k, node in enumerate(module.graph.find_nodes(op="placeholder"))}
    static = _autograd.static_inputs(module, part)
    updates: list[Any] = [node for node in module.graph.nodes if _ops.is_input_update(node)]
    changed = {positions[node.args[0]]: node for node in updates}
    results = tree_leaves(module.graph.output_node().args)
    moving = (
        located("it changes an input that is neither a parameter nor a buffer", line_of(node))
        for k, node in changed.items()
        if k not in static
    )
    returned = set(module.graph.output_node().all_input_nodes)
    obstacles = (_obstacle_in(node, place, node in returned) for node in module.graph.nodes)
    obstacle: str | None
    if place.type != "cuda":
        obstacle = "the simulator has none"
    elif options.checks:
        obstacle = "KFUSE_CHECK compares each call"
    else:
        obstacle = next(moving, None) or next(filter(None, obstacles), None)
    traces = tuple(getattr(node, "stack_trace", None) for node in results)
    return Capture(part, place.index, tuple(static), tuple(changed), traces, obstacle)


def _obstacle_in(node: fx.Node, place: torch.device, is_result: bool) -> str | None:
    subject = _ops.name_of(node) if node.op == "call_function" else "an input"
    line = line_of(node) or next(map(line_of, node.users), "")
    tags = [tag.name for tag in getattr(node.target, "tags", ())]
    if "cudagraph_unsafe" in tags or "rng_state" in subject:
        return located(f"{subject} cannot be replayed", line)
    for example in tree_leaves(node.meta.get("val")):
        is_tensor = isinstance(example, torch.Tensor)
        if isinstance(example, torch.Tensor | torch.SymInt) and free_unbacked_symbols(example):
            return located(f"{subject} gives a size or a number that depends on data", line)
        is_passed = node.op == "placeholder" or is_result
        if is_tensor and example.device != place and (is_passed or example.dim() > 0):
            return located(f"{subject} is on {example.device}", line)
        is_plain = example.layout == torch.strided if is_tensor else is_integer(example)
        if is_passed and not is_plain and not isinstance(example, torch.Generator | None):
            return located(f"{subject} is neither a dense tensor nor an integer", line)
    return None


class Replayer:
    """`forward` is that of the forward graph, if this is a backward one."""

    def __init__(self, graph: CompiledGraph, capture: Capture, forward: "Replayer | None") -> None:
        self._graph = graph
        self._capture = capture
        self._forward = forward
        self._obstacle = capture.obstacle
        self._is_reported = False
        self._replay: Boxed | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Replayer, (self._graph, self._capture, self._forward)

    def __call__(self, arguments: list[Any]) -> Any:
        # A backward pass that may be repeated must leave the saved tensors whole.
        if self._forward is not None and _autograd.keeps_saved_tensors():
            return self._run_plainly(arguments)
        if self._replay is not None:
            return self._replay(arguments)
        return self._warm_up(arguments)

    def _warm_up(self, arguments: list[Any]) -> Any:
        """The trees run a first call without capturing it, and that shows whether a step waits."""
        if self._obstacle is None and self._forward and self._forward._obstacle:
            self._obstacle = "its forward graph has none"
        is_ready = not self._obstacle and self._graph.has_plan() and not self._is_ahead_of_forward()
        replay = self._wrap(arguments) if is_ready else None
        results = replay(arguments) if replay else self._run_plainly(arguments)
        self._obstacle = self._obstacle or self._obstacle_in_steps()
        if not self._obstacle:
            self._replay = replay
        elif not self._is_reported:
            self._is_reported = _reports.amend(self._graph.name, no_cuda_graph=self._obstacle)
        return results

    def _is_ahead_of_forward(self) -> bool:
        return self._forward is not None and self._forward._replay is None

    def _obstacle_in_steps(self) -> str | None:
        for launcher in self._graph.launchers:
            if launcher.executable and "host" in launcher.executable.plan.summary()["steps"]:
                return "a step runs on the host"
            for step in launcher.steps.values():
                if step.synchronises:
                    line = launcher.translation.sites.value[step.name][0].line
                    return located(f"{step.name} waits for the GPU", line)
        return None

    def _wrap(self, arguments: list[Any]) -> Boxed | None:
        def run(arguments: list[Any]) -> Any:
            results = self._graph(arguments)
            arguments.clear()
            return results

        capture = self._capture
        try:
            from torch._inductor.cudagraph_trees import cudagraphify_impl

            return cudagraphify_impl(
                run,
                arguments,
                capture.static,
                device_index=capture.gpu,
                is_backward=capture.part == "backward",
                is_inference=capture.part == "inference",
                stack_traces=list(capture.stack_traces),
                mutated_input_idxs=capture.changed,
            )
        except (ImportError, TypeError):
            self._obstacle = "this PyTorch captures them in a way that kfuse does not know"
            return None

    def _run_plainly(self, arguments: list[Any]) -> Any:
        trees = self._forward and _trees()
        if trees and (manager := trees.get_manager(self._capture.gpu, create_if_none_exists=False)):
            # They would take the forward pass's results to be needed still.
            manager.set_to_running_backward()
        return self._graph(arguments)


def _trees() -> Any:
    """The module of PyTorch's trees of CUDA graphs, if it is imported, which takes a second."""
    return getattr(torch._inductor, "cudagraph_trees", None)


def reset() -> None:
    if trees := _trees():
        trees.reset_cudagraph_trees()
