"""Makes ONNX models from ONNX's own text syntax."""

import onnx
import onnx.parser


def parse_model(graph, opset=18):
    """`graph` is "(inputs) => (outputs) <initializers> { nodes }", and then any functions."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(f"{header} model {graph}")


def write_model(path, graph, opset=18):
    onnx.save(parse_model(graph, opset), path)
    return path
