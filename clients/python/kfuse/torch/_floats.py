"""Makes constants of the Python floats that have never been seen to change.

With dynamic=True, TorchDynamo passes every float, down to a norm's epsilon, as a tensor on the
host. Each would cost every call some work there, and would keep its kernel from folding it.
"""

import torch
from torch import fx
from torch._dynamo.callback import callback_handler
from torch._dynamo.symbolic_convert import TensorifyState
from torch._guards import CompileContext
from torch.fx.experimental.symbolic_shapes import guard_scalar

# By frame and placeholder: the value that it had when the frame was first compiled.
_first_values: dict[tuple[int | None, str], float] = {}


def fix_steady_floats(module: fx.GraphModule) -> None:
    """Guards on their values, after which TorchDynamo traces again with constants."""
    attempt = CompileContext.current_compile_id()
    if attempt is None:
        return
    for node in module.graph.find_nodes(op="call_method", target="item"):
        number = node.meta.get("example_value")
        if isinstance(number, torch.SymFloat) and number.node.has_hint():
            key = (attempt.frame_id, node.args[0].name)
            if attempt.frame_compile_id == 0:
                _first_values[key] = number.node.hint
            if _first_values.get(key) == number.node.hint:
                guard_scalar(number)
    if _forget_guarded_floats not in callback_handler.end_callbacks:
        callback_handler.register_end_callback(_forget_guarded_floats)


def _forget_guarded_floats(_: object) -> None:
    """TorchDynamo would go on making constants of them, and so compile once for each new value."""
    TensorifyState.clear()
