"""The backend's options, and the environment's switches for when a result is in doubt."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import torch

from kfuse._client import NUMERICS

# Whether each of torch.compile's modes replays CUDA graphs, and whether it tunes kernels.
_MODES = {
    "default": {"replays": False, "tunes": False},
    "reduce-overhead": {"replays": True, "tunes": False},
    "max-autotune": {"replays": True, "tunes": True},
    "max-autotune-no-cudagraphs": {"replays": False, "tunes": True},
}
_CHOICES = {
    "background": (True, False),
    "device": ("cuda", "sim"),
    "fallback": (True, False),
    "numerics": NUMERICS,
    "require_server": (True, False),
}


@dataclasses.dataclass(frozen=True)
class Options:
    device: str
    fallback: bool = True
    numerics: str = "default"
    places: str = ""
    server: str | None = None
    require_server: bool = False
    background: bool = False
    # torch.compile's mode sets these two.
    replays: bool = False
    tunes: bool = False
    # Only the environment sets the rest.
    checks: bool = False
    is_disabled: bool = False
    disabled_ops: frozenset[str] = frozenset()


def read_options(mode: str | None = None, options: Mapping[str, Any] | None = None) -> Options:
    """From the keywords that torch.compile gives a backend."""
    if mode is not None and mode not in _MODES:
        raise ValueError(f"kfuse has no mode {mode!r}; it has {', '.join(_MODES)}")
    switches: dict[str, Any] = {
        **_MODES[mode or "default"],
        "checks": _is_on("KFUSE_CHECK"),
        "is_disabled": _is_on("KFUSE_DISABLE"),
        "disabled_ops": _listed_ops("KFUSE_DISABLE_OPS"),
    }
    names = [field.name for field in dataclasses.fields(Options) if field.name not in switches]
    values = {"device": os.environ.get("KFUSE_DEVICE") or "cuda", **(options or {})}
    for name, value in values.items():
        if name not in names:
            raise ValueError(f"kfuse has no option {name!r}; it has {', '.join(names)}")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise ValueError(f"kfuse's option {name!r} is one of {_CHOICES[name]}, not {value!r}")
    chosen = Options(**values, **switches)
    if not isinstance(chosen.server, str | None):
        raise ValueError(f"kfuse's option 'server' is an address, not {chosen.server!r}")
    if not isinstance(chosen.places, str):
        raise ValueError(f"kfuse's option 'places' is text, not {chosen.places!r}")
    return chosen


def _is_on(variable: str) -> bool:
    value = os.environ.get(variable, "")
    if value not in ("", "0", "1"):
        raise ValueError(f"{variable} is 0 or 1, not {value!r}")
    return value == "1"


def _listed_ops(variable: str) -> frozenset[str]:
    """The full names of the overloads that "exp", "aten.exp" or "aten.exp.default" stands for."""
    listed: set[str] = set()
    for name in os.environ.get(variable, "").replace(",", " ").split():
        op, _, overload = name.removeprefix("aten.").partition(".")
        packet: Any = getattr(torch.ops.aten, op, None)
        overloads = packet.overloads() if hasattr(packet, "overloads") else []
        found = [getattr(packet, each) for each in overloads if overload in ("", each)]
        if not found:
            raise ValueError(f"{variable} lists {name!r}, which is none of PyTorch's aten ops")
        if not any(map(_reaches_backends, found)):
            raise ValueError(
                f"{variable} lists {name!r}, which PyTorch writes as other ops before kfuse sees "
                "it; TORCH_LOGS=aot_graphs shows them"
            )
        listed.update(map(str, found))
    return frozenset(listed)


def _reaches_backends(op: Any) -> bool:
    is_tensor_op = torch._C._dispatch_has_kernel(op.name())
    return is_tensor_op and not op._schema.is_mutable and not op._can_decompose()
