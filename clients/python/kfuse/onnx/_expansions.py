"""Replaces the operators that kfuse lacks with the function bodies that ONNX defines for them."""

from collections.abc import Collection, Iterator
from typing import Any

import onnx
import onnx.inliner

from kfuse._native import INVALID_ARGUMENT, Error


def _nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    yield from model.graph.node
    for function in model.functions:
        yield from function.node


def _schema(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    if not onnx.defs.has(node.op_type, opset, node.domain):
        return None
    return onnx.defs.get_schema(node.op_type, opset, node.domain)


def expandable_operators(model: onnx.ModelProto, native: Collection[str]) -> list[str]:
    """The model's operators that are not `native`, and that ONNX defines in terms of others."""
    opsets = {imported.domain: imported.version for imported in model.opset_import}
    names = set()
    for node in _nodes(model):
        schema: Any = _schema(node, opsets.get(node.domain, 0))
        has_body = schema and (schema.has_function or schema.has_context_dependent_function)
        if has_body and (node.domain or node.op_type not in native):
            names.add(node.op_type)
    return sorted(names)


def with_function_bodies(model: onnx.ModelProto, native: Collection[str]) -> onnx.ModelProto:
    """The model with ONNX's definitions in place of those operators."""
    kept = [("", name) for name in native]
    try:
        return onnx.inliner.inline_selected_functions(
            model, kept, exclude=True, inline_schema_functions=True
        )
    except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as why:
        raise Error(f"ONNX cannot expand the model's functions: {why}", INVALID_ARGUMENT) from why
