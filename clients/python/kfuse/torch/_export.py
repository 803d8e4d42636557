"""Traces a function into a graph, with no GPU and no data."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree

from kfuse._graph import Graph
from kfuse.torch._strided import write_reshapes_as_views
from kfuse.torch._translation import Assumptions, translate
from kfuse.torch._values import Value


def export(fn: Callable[..., Any], args: Sequence[Any]) -> Graph:
    """The graph of `fn(*args)`, for the shapes, strides and dtypes of `args`.

    Meta tensors serve as arguments. The inputs are the tensors in `args`, then a module's
    parameters and buffers, then any other tensor that `fn` reads. The outputs are the tensors that
    it returns, then the new value of each input that it changes, which may overwrite that input.
    """
    if not isinstance(args, Sequence):
        raise TypeError(f"args is a tuple of arguments, not a {type(args).__name__}")
    leaves, structure = pytree.tree_flatten(tuple(args))
    positions = [k for k, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    if not positions:
        raise ValueError("kfuse.torch.export needs a tensor among its arguments")
    state: dict[str, torch.Tensor] = {}
    if isinstance(fn, torch.nn.Module):
        state = {**dict(fn.named_parameters()), **dict(fn.named_buffers())}

    def call(*tensors: torch.Tensor) -> list[torch.Tensor]:
        given = dict(zip(positions, tensors, strict=False))
        arguments = pytree.tree_unflatten(
            [given.get(k, x) for k, x in enumerate(leaves)], structure
        )
        if isinstance(fn, torch.nn.Module):
            weights = dict(zip(state, tensors[len(positions) :], strict=True))
            returned = torch.func.functional_call(fn, weights, arguments)
        else:
            returned = fn(*arguments)
        return [leaf for leaf in pytree.tree_leaves(returned) if isinstance(leaf, torch.Tensor)]

    place = leaves[positions[0]].device
    module = _trace(call, [*(leaves[k] for k in positions), *state.values()], place)
    names = _leaf_names(fn, args)
    placeholders = module.graph.find_nodes(op="placeholder")
    names = [names[k] for k in positions] + [f"self.{name}" for name in state]
    for node, name in zip(placeholders, names, strict=True):
        node.name = name
    translation = translate(module, place, Assumptions(), is_exported=True)
    updates = dict(translation.updates)
    results = [updates.get(x, x) for x in translation.results if isinstance(x, Value)]
    return translation.graph([*results, *updates.values()])


def _trace(
    fn: Callable[..., Any], tensors: Sequence[torch.Tensor], place: torch.device
) -> fx.GraphModule:
    """The functional graph that the backend would be given, were all the tensors at `place`."""
    # These take a second, which a process that loads a saved function must not wait for.
    from torch._functorch._aot_autograd.utils import make_boxed_func
    from torch._functorch.aot_autograd import aot_function

    from kfuse.torch._decompositions import decompositions

    traced: list[fx.GraphModule] = []

    def keep(gm: fx.GraphModule, example_inputs: object) -> Any:
        write_reshapes_as_views(gm)
        traced.append(gm)
        return make_boxed_func(gm)

    layouts = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors]
    with torch.no_grad(), FakeTensorMode(allow_non_fake_inputs=True), _compiling():
        fakes = [torch.empty_strided(n, s, dtype=dtype, device=place) for n, s, dtype in layouts]
        aot_function(
            fn, keep, decompositions=decompositions(), keep_inference_input_mutations=True
        )(*fakes)
    return traced[0]


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Models ask torch.compiler.is_compiling() before they branch on a tensor's data."""
    # Later releases than 2.11 keep the flag for each thread.
    if session := getattr(torch.compiler, "_compile_session_context", None):
        with session():
            yield
        return
    before, torch.compiler._is_compiling_flag = torch.compiler._is_compiling_flag, True
    try:
        yield
    finally:
        torch.compiler._is_compiling_flag = before


def _leaf_names(fn: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    """A name for each leaf of `args`: its parameter's, numbered if that holds several."""
    try:
        signature = inspect.signature(fn.forward if isinstance(fn, torch.nn.Module) else fn)
    except ValueError:
        # PyTorch's built-in functions do not tell their parameters.
        return [f"input_{k}" for k in range(len(pytree.tree_leaves(tuple(args))))]
    names = []
    for name, argument in signature.bind(*args).arguments.items():
        count = len(pytree.tree_leaves(argument))
        names += [name] if count == 1 else [f"{name}_{k}" for k in range(count)]
    return names
