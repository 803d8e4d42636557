"""Makes a graph's results, with eager's strides and aliasing, from a plan's outputs."""

import collections
import operator
from collections.abc import Callable, Sequence
from typing import Any

from kfuse.torch import _tensors
from kfuse.torch._sizes import Sizes
from kfuse.torch._translation import Translation
from kfuse.torch._values import Value

# Takes the call's arguments, the module's constants, the scalars that the host computed and the
# plan's outputs, in one list.
Maker = Callable[[Sequence[Any]], Any]
# Takes the arguments as the caller gave them, and that list.
Finish = Callable[[Sequence[Any], Sequence[Any]], list[Any]]


class Results:
    """A view is never an output of the plan: the tensor that owns its storage is."""

    def __init__(self, translation: Translation) -> None:
        self._translation = translation
        given = [*translation.arguments, *translation.computed]
        self._positions = {value: k for k, value in enumerate(given)}
        self._sharers = collections.Counter(
            x.root for x in translation.results if isinstance(x, Value)
        )
        # What the plan must give.
        self.outputs: list[Value] = []
        for value in (*translation.results, *(source for _, source in translation.updates)):
            if isinstance(value, Value) and value.size is None:
                owner = _owner(value)
                if owner not in self._positions:
                    self._positions[owner] = len(self._positions)
                    self.outputs.append(owner)
        needed = (*translation.results, *(x for update in translation.updates for x in update))
        # The places of the values that finishing a call reads.
        self.needed = {
            self._positions[_owner(x)] for x in needed if isinstance(x, Value) and x.size is None
        }

    def bind(self, sizes: Sizes) -> Finish:
        """The function that updates the inputs and gives the results, at these sizes."""
        makers = [self._maker(result, sizes) for result in self._translation.results]
        updates = [
            (self._positions[target], self._maker(source, sizes))
            for target, source in self._translation.updates
        ]

        def finish(arguments: Sequence[Any], values: Sequence[Any]) -> list[Any]:
            for position, make in updates:
                # AOTAutograd has counted the change in the input's version already.
                if (updated := make(values)) is not arguments[position]:
                    arguments[position].copy_(updated)
            return [make(values) for make in makers]

        return finish

    def _maker(self, result: Any, sizes: Sizes) -> Maker:
        if not isinstance(result, Value):
            return lambda _: result
        if result.size is not None:
            number = sizes[result.size]
            return lambda _: number
        if result.layout is not None and result.dtype != result.root.dtype:
            make, dtype = self._tensor_maker(result, sizes), result.dtype
            return lambda values: make(values).view(dtype)
        return self._tensor_maker(result, sizes)

    def _tensor_maker(self, result: Value, sizes: Sizes) -> Maker:
        """The tensor has the dtype of the storage's owner."""
        position = self._positions[_owner(result)]
        if result.layout is None or result.root is result:
            return operator.itemgetter(position)
        shape, strides = sizes.of(result.layout.shape), sizes.of(result.layout.strides)
        offset = sizes[result.layout.offset]

        # It shares its owner's version, so that autograd sees a change of a tensor that it saved.
        def true_view(values: Sequence[Any]) -> Any:
            owner = values[position]
            return owner.as_strided(shape, strides, owner.storage_offset() + offset)

        if result.root.is_argument:
            return true_view
        if self._sharers[result.root] > 1:
            # Autograd would refuse a later change of a view that was made without gradients.
            return lambda values: true_view(values).detach()
        return lambda values: _tensors.reinterpret(values[position], shape, strides, offset)


def _owner(value: Value) -> Value:
    """PyTorch makes the views of opaque tensors itself."""
    return value if value.layout is None else value.root
