"""The interface of onnx.backend."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from kfuse._client import Client
from kfuse._native import UNIMPLEMENTED, Error
from kfuse._plan import arch_of
from kfuse.onnx._prepared import PreparedModel


class Backend(base.Backend):
    """Runs ONNX models on the device "CUDA" or "CUDA:N", or as "CPU" on the simulator.

    A model that kfuse cannot compile raises kfuse.Error, which names the node and the cause.
    """

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        *,
        client: Client | None = None,
        numerics: str = "default",
        places: str = "",
        **kwargs: Any,
    ) -> PreparedModel:
        """`numerics` and `places` are as in Client.compile. ONNX's test runner passes `kwargs`."""
        client = client or _default_client()
        return PreparedModel(model, _kfuse_device(device), client, numerics, places)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` accepts the model."""
        try:
            cls.prepare(model, device, **kwargs)
        except Error as error:
            if error.code != UNIMPLEMENTED:
                raise
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that the node names, and `opset_version` is by
        default the newest.
        """
        names = [name for name in node.input if name]
        if len(inputs) != len(names):
            raise TypeError(f"the node takes {len(names)} inputs, and was given {len(inputs)}")
        arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
        declared = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in arrays.items()
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", declared, outputs),
            opset_imports=[onnx.helper.make_opsetid("", opset)],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this machine has the device."""
        try:
            arch_of(_kfuse_device(device))
        except (Error, ValueError):
            return False
        return True


@functools.cache
def _default_client() -> Client:
    """It keeps a private server alive from one model to the next."""
    return Client()


def _kfuse_device(device: str) -> str:
    if not re.fullmatch(r"CPU|CUDA(:\d+)?", device):
        raise ValueError(f'device is "CPU", "CUDA" or "CUDA:N", not {device!r}')
    return "sim" if device == "CPU" else device.lower()
