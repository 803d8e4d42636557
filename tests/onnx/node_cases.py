"""The node tests of the `onnx` package, and what each should come to."""

import functools
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

_PAGE = (Path(__file__).parents[2] / "docs/operators.md").read_text()
NATIVE = ["Constant", *re.findall(r"`(\w+)`", re.search(r"(?s)## `onnx`.*?\|(.*?)\n\n", _PAGE)[1])]
# The backend compiles these from ONNX's function bodies.
EXPANDED = [
    "BlackmanWindow",
    "CausalConvWithState",
    "CenterCropPad",
    "FlexAttention",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "NegativeLogLikelihoodLoss",
    "SoftmaxCrossEntropyLoss",
]
_ELEMENT_TYPES = {0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16, 17, 19}
# Uses of an operator that docs/onnx.md says are refused.
_REFUSED_USES = {
    r"test_scatter(_elements|nd)_mean.*": 'it reduces by "mean"',
    r"test_resize_tf_crop_and_resize.*": "tf_crop_and_resize",
    r"test_training_dropout(_default)?(_mask)?": "random numbers",
}
# What these cases expect is not what their graphs give, with each node rounded once.
_DISPUTED = [
    # The logarithm of a sum that has rounded to 1 cannot be LogSoftmax's own tiny value.
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?",
    # It expects the errors of a Softmax that rounds to float16 within itself.
    r"test_attention_4d_causal_fp16_expanded",
    # It counts what a last window covers beyond the padding. ONNX Runtime and PyTorch do not.
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
]


@functools.cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def is_disputed(case):
    return any(re.fullmatch(pattern, case.name) for pattern in _DISPUTED)


def obstacles(case):
    """What kfuse lacks for the case, each in the words that must name it in a refusal."""
    graph = case.model.graph
    types = [value.type for value in (*graph.input, *graph.output)]
    elements = {each.tensor_type.elem_type for each in types} - _ELEMENT_TYPES
    return [
        *{node.op_type for node in graph.node}.difference(NATIVE, EXPANDED),
        *map(onnx.TensorProto.DataType.Name, elements),
        *("not a dense tensor" for each in types if not each.HasField("tensor_type")),
        *(words for pattern, words in _REFUSED_USES.items() if re.fullmatch(pattern, case.name)),
    ]


def as_arrays(values):
    return [
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
        for value in values
    ]
