"""The key of a graph that TorchDynamo captured: all on which AOTAutograd's work for kfuse depends.

PyTorch's own key covers neither a backend nor its options, and takes over a second to compute.
"""

import dataclasses
import enum
import functools
import hashlib
import os
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket

from kfuse._programs import library_path
from kfuse.torch._options import Options

_PLAIN = (
    *(bool, int, float, complex, str, type(None), type(Ellipsis), enum.Enum),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
    *(torch.SymInt, torch.SymFloat, torch.SymBool),
)
# The ops of others may have another formula or gradient by the next run.
_NAMESPACES = ("aten", "prims", "_c10d_functional", "_c10d_functional_autograd")
# All that these do is in their graphs.
_HIGHER_ORDER_OPS = ("cond", "tag_activation_checkpoint", "while_loop")
_ATTENTION_SWITCHES = ("cudnn", "flash", "math", "mem_efficient")


class Unkeyed(Exception):
    """The graph depends on something that no key can cover."""


@functools.cache
def build() -> str:
    """A hash of kfuse's sources and its library, and of PyTorch."""
    digest = hashlib.sha256(f"{torch.__version__} {torch.version.git_version}".encode())
    for file in (*sorted(Path(__file__).parents[1].rglob("*.py")), library_path()):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def setting_of(place: torch.device, options: Options) -> str:
    """All that is not in the graph or in TorchDynamo's guards."""
    device: list[Any] = [place]
    if place.type == "cuda":
        properties = torch.cuda.get_device_properties(place)
        device += [properties.name, properties.major, properties.minor]
    chosen = {**dataclasses.asdict(options), "disabled_ops": sorted(options.disabled_ops)}
    return repr((build(), device, chosen))


def key_of(module: fx.GraphModule, place: torch.device, options: Options) -> str:
    from torch._functorch._aot_autograd.autograd_cache import check_cacheable

    digest = hashlib.sha256(repr((setting_of(place, options), _global_state(place))).encode())
    for name, part in module.named_modules():
        # The policy of a selective checkpoint is a function of the user's.
        if not isinstance(part, fx.GraphModule) or "_checkpoint_context_fn" in part.meta:
            raise Unkeyed(name)
        check_cacheable(part)
        digest.update(repr((name, _describe_graph(part))).encode())
    digest.update(repr(_describe_inputs(module)).encode())
    return digest.hexdigest()


def _global_state(place: torch.device) -> list[Any]:
    backends: Any = torch.backends
    state = [
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_cache_enabled(),
        [(torch.is_autocast_enabled(x), torch.get_autocast_dtype(x)) for x in ("cpu", "cuda")],
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch.get_default_dtype(),
        torch.get_default_device(),
        [getattr(backends.cuda, f"{name}_sdp_enabled")() for name in _ATTENTION_SWITCHES],
        backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        backends.cudnn.enabled,
        backends.cudnn.deterministic,
        backends.mkldnn.enabled,
        backends.opt_einsum.enabled,
        sorted(x for x in os.environ.items() if x[0].startswith(("TORCH_CUDNN", "TORCH_LINEAR"))),
        sorted(torch._functorch.config.save_config_portable().items()),
        torch.compiler.config.cache_key_tag,
    ]
    if place.type == "cuda":
        # The first choice of a kernel for attention sets the order in which they are tried.
        probe = torch.empty(0, 0, 0, 0, device=place)
        torch._fused_sdp_choice(probe, probe, probe)
        state += [torch._C._get_sdp_priority_order(), torch._C._cudnn.getRuntimeVersion()]
    return state


def _describe_graph(module: fx.GraphModule) -> list[Any]:
    """Nodes go by position, since names may hold addresses. Lines count: reports name them."""
    positions = {node: k for k, node in enumerate(module.graph.nodes)}

    def describe(leaf: Any) -> Any:
        if isinstance(leaf, fx.Node):
            return "node", positions[leaf]
        if not isinstance(leaf, _PLAIN):
            raise Unkeyed(repr(type(leaf)))
        return leaf

    return [
        (
            node.op,
            _describe_target(module, node),
            fx.node.map_aggregate((node.args, node.kwargs), describe),
            node.meta.get("stack_trace"),
            _describe_number(node.meta.get("example_value")),
        )
        for node in positions
    ]


def _describe_number(example: Any) -> Any:
    """A plan relies on a symbol's range, and on the value of one that has been fixed."""
    if isinstance(example, torch.SymInt) and example.node.shape_env is not None:
        return example, example.node.shape_env.bound_sympy(example.node.expr)
    return example if isinstance(example, torch.SymFloat) else None


def _describe_target(module: fx.GraphModule, node: fx.Node) -> str:
    target: Any = node.target
    if node.op == "placeholder":
        return ""
    if isinstance(target, OpOverload | OpOverloadPacket):
        is_known = str(target).partition(".")[0] in _NAMESPACES
    elif isinstance(target, HigherOrderOperator):
        is_known, target = target.__name__ in _HIGHER_ORDER_OPS, target.__name__
    elif callable(target):
        is_known, target = True, (target.__module__, target.__qualname__)
    elif node.op == "get_attr":
        # Another tensor would be a constant, whose values the key does not cover.
        is_known = any(target in x for x in (module._modules, module._parameters, module._buffers))
    else:
        is_known = True
    if not is_known:
        raise Unkeyed(str(target))
    return str(target)


def held_tensors(module: fx.GraphModule) -> list[torch.Tensor]:
    """Those that AOTAutograd puts before the arguments. TorchDynamo holds an optimizer's so."""
    named = (
        module.named_parameters(remove_duplicate=False),
        module.named_buffers(remove_duplicate=False),
    )
    return [tensor for each in named for _, tensor in each]


def _describe_inputs(module: fx.GraphModule) -> list[Any]:
    storages: dict[int, int] = {}

    def describe(x: Any, given: Any) -> Any:
        """`x` has symbols in place of the sizes of `given` that may change."""
        if isinstance(x, _PLAIN):
            return type(x).__name__, x
        if type(given) not in (torch.Tensor, torch.nn.Parameter) or x.layout != torch.strided:
            raise Unkeyed(repr(type(given)))
        return (
            (type(given), x.dtype, x.device, x.shape, x.stride(), x.storage_offset()),
            (x.requires_grad, x.is_leaf, x._is_view(), x.is_conj(), x.is_neg(), x.is_inference()),
            storages.setdefault(given.untyped_storage()._cdata, len(storages)),
        )

    metas = [node.meta for node in module.graph.find_nodes(op="placeholder")]
    return [
        [name for name, _ in (*module.named_parameters(), *module.named_buffers())],
        [describe(x, x) for x in held_tensors(module)],
        [describe(meta["example_value"], meta["grapharg"].example) for meta in metas],
        [meta.get("tensor_dict", {}).get("_dynamo_static_input_type") for meta in metas],
    ]
