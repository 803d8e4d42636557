"""The functions that a model defines are inlined as it is read."""

import numpy as np
import onnxruntime
import pytest

from tests.onnx.models import write_model

LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
X = np.linspace(-3, 3, 6, dtype=np.float32)


def model(folder, nodes, functions, outputs="float[6] y"):
    graph = f"(float[6] x) => ({outputs}) {{ {nodes} }} {functions}"
    return write_model(folder / "model.onnx", graph)


def test_calls_agree_with_onnx_runtime(kfuse, tmp_path):
    # The bodies reuse the graph's names, and `slope` is given, left to a default, and left out.
    nodes = """t = local.Leaky<slope = 0.5>(x)  y = local.Leaky(t)
        lower, doubled = local.Both(x, t)  same, "" = local.Both<slope = 3.0>(x)"""
    functions = f"""
        {LOCAL} Leaky <slope: float = 0.25> (x) => (t) {{
            t = LeakyRelu<alpha: float = @slope>(x) }}
        {LOCAL} Both <slope> (a, limit) => (y, x) {{
            t = LeakyRelu<alpha: float = @slope>(a)  y = Clip(t, , )
            x = local.Leaky<slope = 2.0>(a) }}"""
    outputs = "float[6] y, float[6] lower, float[6] doubled, float[6] same"
    path = model(tmp_path, nodes, functions, outputs)
    actual, _ = kfuse.run(path, "sim", {"x": X})
    expected = onnxruntime.InferenceSession(path).run(None, {"x": X})
    np.testing.assert_array_equal(list(actual.values()), expected, strict=True)


def test_overloads_absent_inputs_and_outputs_that_are_inputs(kfuse, tmp_path):
    nodes = """top = Constant<value_float = 1.0>()
        capped, y = local.Cap(x, top)  free, "" = local.Cap(x)  negated = local.Cap:flip(x)"""
    functions = f"""{LOCAL} Cap (a, top) => (b, a) {{ b = Clip(a, , top) }}
        <domain: "local", overload: "flip", opset_import: ["": 18]>
        Cap (a) => (b) {{ b = Neg(a) }}"""
    path = model(tmp_path, nodes, functions, "y, capped, free, negated")
    actual, _ = kfuse.run(path, "host", {"x": X})
    np.testing.assert_array_equal(list(actual.values()), [X, np.minimum(X, 1), X, -X])


def test_a_call_has_the_key_of_its_body(kfuse, tmp_path):
    called = model(tmp_path, "y = local.F(x)", f"{LOCAL} F (a) => (b) {{ c = Neg(a) b = Abs(c) }}")
    key = kfuse.json("compile", called)["key"]
    assert kfuse.json("compile", model(tmp_path, "t = Neg(x) y = Abs(t)", ""))["key"] == key


# A billion calls of a function that is 100 kB long.
DOUBLING = f'{LOCAL} G30 (a) => (b) {{ b = Neg<text = "{"x" * 100_000}">(a) }}' + "".join(
    f"{LOCAL} {f'G{k}' if k else 'F'} (a) => (b) {{ c = local.G{k + 1}(a) b = local.G{k + 1}(c) }}"
    for k in range(30)
)


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        (f"{LOCAL} F (a) => (b) {{ b = Blend(a) }}", 'node "y/b" (onnx.Blend): the op is unknown'),
        (f"{LOCAL} F (a) => (b) {{ b = Add(a, x) }}", 'its input "y/x#'),
        (f"{LOCAL} F (a) => (b) {{ b = local.F(a) }}", 'function "F" is recursive'),
        (f"{LOCAL} F () => (b) {{ b = Neg(b) }}", 'function "F" has only 0 inputs'),
        (f"{LOCAL} F (a) => (b) {{ b = Neg(a) }}" * 2, 'function "F": it is defined twice'),
        (f"{LOCAL.replace('18', '11')} F (a) => (b) {{ b = Softmax(a) }}", "has opset 11"),
        pytest.param(DOUBLING, "expand to more than", id="doubling"),
    ],
)
def test_a_bad_function_is_named(kfuse, tmp_path, functions, cause):
    assert cause in kfuse.error("compile", model(tmp_path, "y = local.F(x)", functions))
