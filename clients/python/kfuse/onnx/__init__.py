"""kfuse as a backend of the `onnx` package (docs/onnx.md)."""

from kfuse.onnx._backend import Backend

__all__ = ["Backend"]
