"""A model that the backend has prepared, and the plans that it needs for its inputs."""

import contextlib
import tempfile
import threading
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.base import BackendRep, namedtupledict

from kfuse import _arrays
from kfuse._client import Client
from kfuse._model import Model
from kfuse._native import UNIMPLEMENTED, Error, library
from kfuse.onnx import _rewrites

# Each holds a copy of the weights on the device.
_MOST_VARIANTS = 8

_Arrays = Mapping[str, NDArray[Any]]


class PreparedModel(BackendRep):
    """It is compiled for each value of the inputs that set a shape or an axis, if it has any.

    Threads may share it.
    """

    def __init__(
        self, model: onnx.ModelProto, device: str, client: Client, numerics: str, places: str
    ) -> None:
        if not isinstance(model, onnx.ModelProto):
            raise TypeError(f"model is an onnx.ModelProto, not a {type(model).__name__}")
        self._device = device
        self._options: dict[str, Any] = {"client": client, "numerics": numerics, "places": places}
        known = set(client.capabilities()["ops"])
        native = {op.removeprefix("onnx.") for op in known if op.startswith("onnx.")}
        self._message = _copy_of(model)
        _rewrites.raise_old_opset(self._message)
        self._expanded = _rewrites.expandable_operators(self._message, native)
        if self._expanded:
            self._message = _rewrites.with_function_bodies(self._message, native)

        with self._naming_expansions():
            general = self._open(self._message)
            _check_ops(general, known)
            self._shaping = [
                name
                for k, name in enumerate(general.inputs)
                if library().kfuse_model_needs_value(general._handle, k)
            ]
            if not self._shaping:
                _compile_early(general)
        self._inputs = general.inputs
        self._outputs = namedtupledict("Outputs", general.outputs)
        # By the values that they were compiled for, the least recently used first.
        self._variants: dict[Hashable, Model] = {} if self._shaping else {(): general}
        self._lock = threading.Lock()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list of arrays, a dict of them by name, or one array. The result may be
        indexed by an output's position or by its name.
        """
        arrays = self._by_name(inputs)
        with self._naming_expansions():
            model = self._variant_for({name: arrays[name] for name in self._shaping})
            return self._outputs(*model.run(*(arrays[name] for name in model.inputs)))

    def _by_name(self, inputs: Any) -> _Arrays:
        if isinstance(inputs, np.ndarray | np.generic):
            inputs = [inputs]
        if not isinstance(inputs, Mapping) and len(inputs) == len(self._inputs):
            inputs = dict(zip(self._inputs, inputs, strict=True))
        if not isinstance(inputs, Mapping) or inputs.keys() != set(self._inputs):
            given = list(inputs) if isinstance(inputs, Mapping) else len(inputs)
            raise TypeError(f"the model takes the inputs {list(self._inputs)}, not {given}")
        return {name: _arrays.row_major(name, inputs[name]) for name in self._inputs}

    def _variant_for(self, values: _Arrays) -> Model:
        key = tuple((value.dtype, value.shape, value.tobytes()) for value in values.values())
        with self._lock:
            model = self._variants.pop(key, None)
            if model is None:
                message = _copy_of(self._message)
                _rewrites.fix_values(message, values)
                model = self._open(message)
            self._variants[key] = model
            if len(self._variants) > _MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
        return model

    def _open(self, message: onnx.ModelProto) -> Model:
        with tempfile.TemporaryDirectory(prefix="kfuse-") as folder:
            path = Path(folder) / "model.onnx"
            path.write_bytes(message.SerializeToString())
            try:
                return Model(path, self._device, **self._options)
            except Error as error:
                raise Error(str(error).rpartition(f'{path.name}": ')[2], error.code) from None

    @contextlib.contextmanager
    def _naming_expansions(self) -> Iterator[None]:
        """An error may name a node that the user has never seen."""
        try:
            yield
        except Error as error:
            if not self._expanded:
                raise
            names = ", ".join(self._expanded)
            raise Error(f"{error} (with ONNX's function body for {names})", error.code) from None


def _copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _check_ops(model: Model, known: set[str]) -> None:
    """Refuses at once what no value or size could make compile."""
    if unknown := {node["op"] for node in model._message.get("nodes", ())} - known:
        raise Error(f"kfuse does not have {', '.join(sorted(unknown))}", UNIMPLEMENTED)


def _compile_early(model: Model) -> None:
    """A model that no one plan serves may still compile for the sizes of a run."""
    try:
        _ = model.plan
    except Error as error:
        if error.code != UNIMPLEMENTED or "symbols" not in model._message:
            raise
