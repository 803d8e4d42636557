"""The arguments of an op as a node's attributes, and back again for an external step."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kfuse.torch._scalars import HostScalars, from_words
from kfuse.torch._sizes import Sizes
from kfuse.torch._values import DTYPES, Value

Message = dict[str, Any]

DTYPES_BY_NAME = {name: dtype for dtype, name in DTYPES.items()}


@dataclass(slots=True)
class Given:
    """What the arguments of an external step are made from."""

    # The step's.
    operands: Sequence[Any]
    # The plan's, by position.
    plan_sizes: Any
    # The graph's, by their texts.
    sizes: Sizes
    # The call's.
    arguments: Sequence[Any]


Decoder = Callable[[Given], Any]


@dataclass(frozen=True)
class _View:
    """An operand as it was traced, for an op that may look at its storage and its version."""

    value: Value
    # Where the tensor that owns the storage stands among the call's arguments, if it is one.
    position: int | None

    def of(self, operand: torch.Tensor, given: Given) -> torch.Tensor:
        root = operand if self.position is None else given.arguments[self.position]
        layout, sizes = self.value.layout, given.sizes
        if layout is None or self.value.root is self.value:
            return root
        offset = root.storage_offset() + sizes[layout.offset]
        view = root.as_strided(sizes.of(layout.shape), sizes.of(layout.strides), offset)
        return view.view(self.value.dtype)


class Attributes:
    """Translates attributes for one graph.

    A Python object that no attribute can hold, such as a device, stays here. It travels as text
    that tells it from the graph's other objects and is the same in every process.
    """

    def __init__(self, arguments: Sequence[Value], scalars: HostScalars) -> None:
        self._positions = {value: k for k, value in enumerate(arguments)}
        self._scalars = scalars
        self.objects: dict[str, object] = {}

    def encode(self, argument: object, inputs: list[str], by_storage: bool) -> Message:
        """Adds the values that `argument` refers to to `inputs`.

        With `by_storage`, a tensor travels as the one that owns its storage, and a view of that.
        """
        match argument:
            case Value(size=str(size)):
                return {"size": size}
            case Value(is_on_host=True):
                return {"scalar": self._scalars.message(argument)}
            case Value(root=root) if by_storage and argument.layout:
                if root.name not in inputs:
                    inputs.append(root.name)
                view = {"text": self._label(_View(argument, self._positions.get(root)))}
                return {"list": {"items": [view, {"input": inputs.index(root.name)}]}}
            case Value():
                inputs.append(argument.name)
                return {"input": len(inputs) - 1}
            case list() | tuple():
                return {"list": {"items": [self.encode(x, inputs, by_storage) for x in argument]}}
        constant = constant_attribute(argument)
        return {"text": self._label(argument)} if constant is None else constant

    def _label(self, argument: object) -> str:
        is_enumerator = isinstance(argument, torch.dtype | torch.layout | torch.memory_format)
        name = argument if is_enumerator else f"{type(argument).__name__} {len(self.objects)}"
        self.objects[f"<{name}>"] = argument
        return f"<{name}>"


def constant_attribute(argument: object) -> Message | None:
    """Returns None if no attribute can hold the argument."""
    match argument:
        case None:
            return {}
        case bool():
            return {"boolean": argument}
        case int() if -(2**63) <= argument < 2**63:
            return {"integer": str(argument)}
        case float():
            return {"real": argument if math.isfinite(argument) else _spell_special(argument)}
        case str() if not argument.startswith("<"):
            return {"text": argument}
        case torch.dtype() if argument in DTYPES:
            return {"dtype": DTYPES[argument]}
        case list() if None not in (items := list(map(constant_attribute, argument))):
            return {"list": {"items": items}}
    return None


def decoder(attribute: Message, objects: Mapping[str, object]) -> Decoder:
    match attribute:
        case {"input": position}:
            return lambda given: given.operands[position]
        case {"size": text}:
            return lambda given: given.plan_sizes[int(text)]
        case {"scalar": {"dtype": name, "words": texts, "is_tensor": is_tensor}}:
            return lambda given: from_words(
                DTYPES_BY_NAME[name], [given.plan_sizes[int(k)] for k in texts], is_tensor
            )
        case {"list": {"items": [{"text": text}, {"input": position}]}} if isinstance(
            view := objects.get(text), _View
        ):
            return lambda given: view.of(given.operands[position], given)
        case {"list": {"items": items}}:
            decoders = [decoder(item, objects) for item in items]
            return lambda given: [decode(given) for decode in decoders]
    constant = _constant(attribute, objects)
    return lambda _: constant


def _constant(attribute: Message, objects: Mapping[str, object]) -> object:
    match attribute:
        case {"integer": number}:
            return int(number)
        case {"real": number}:
            return float(number)
        case {"dtype": name}:
            return DTYPES_BY_NAME[name]
        case {"text": text}:
            return objects.get(text, text)
    return attribute.get("boolean")


def _spell_special(number: float) -> str:
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
