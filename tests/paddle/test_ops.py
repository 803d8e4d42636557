"""Each `pd.*` op and its gradient, against PyTorch."""

import math

import pytest
import torch

from tests.matching import assert_matches
from tests.paddle.programs import (
    FLOATS,
    NUMBERS,
    Program,
    assert_same_bits,
    check,
    random,
    randoms,
    steps,
    tensor_type,
)

UNARY = ["relu", "sigmoid", "tanh", "sqrt", "square"]
BINARY = [f"elementwise_{name}" for name in ("add", "sub", "mul", "div", "min", "max")]
INF, NAN = math.inf, math.nan


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("op", UNARY + BINARY)
def test_an_op_and_its_gradient(kfuse, op, dtype):
    *tensors, g = randoms(2 if op in UNARY else 3, 7, 33, dtype=dtype)
    if op == "sqrt":
        tensors = [tensors[0].abs()]
    report = check(kfuse, lambda F, *xs: getattr(F, op)(*xs), tensors, g)
    assert steps(report)["kernel"] == 1


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_ops_that_have_no_gradient(kfuse, dtype):
    def program(F, a, b, c):
        half = F.fill_constant(shape=[7, 33], dtype=NUMBERS[dtype], str_value="0.5")
        return [
            F.abs(F.assign(a)),
            F.sum([a, b, c, half]),
            F.scale(a, scale=1.5, bias=-2.0),
            F.scale(a, scale=3, bias=0.25, bias_after_scale=False),
            F.scale(b),
            *(F.cast(c, out_dtype=number) for number in (0, 2, 3, 4, 5, 6)),
        ]

    assert steps(check(kfuse, program, randoms(3, 7, 33, dtype=dtype)))["kernel"] == 1


@pytest.mark.parametrize(
    ("op", "x", "y", "axis", "dtype"),
    [
        *((op, (2, 3, 4, 5), (3, 4), 1, torch.float32) for op in BINARY),
        ("elementwise_mul", (2, 3, 4, 5), (4, 5), -1, torch.float64),
        ("elementwise_mul", (2, 3, 4, 5), (2, 1), 0, torch.float32),
        ("elementwise_div", (3,), (2, 3, 4), 1, torch.float32),
        ("elementwise_sub", (2, 1, 4), (1, 3, 4), -1, torch.float32),
        ("elementwise_mul", (5, 6), (), -1, torch.float32),
        ("elementwise_add", (0, 6), (6,), -1, torch.float32),
        # A sum in float16 would stall long before the end.
        ("elementwise_add", (5000, 2), (2,), -1, torch.float16),
    ],
    ids=str,
)
def test_broadcasting_and_the_sums_that_undo_it(kfuse, op, x, y, axis, dtype):
    shape = max(x, y, key=len) if len(x) != len(y) else torch.broadcast_shapes(x, y)
    tensors = [random(*x, dtype=dtype, seed=1), random(*y, dtype=dtype, seed=2)]
    g = random(*shape, dtype=dtype).abs()
    check(kfuse, lambda F, x, y: getattr(F, op)(x, y, axis=axis), tensors, g)


def test_arguments_go_by_name_in_any_order_or_by_the_signature(kfuse):
    x, y = randoms(2, 9)
    program = Program()
    a, b = program.input(x), program.input(y)
    outputs = program.node("elementwise_sub", {"Y": b, "X": a})
    outputs += program.node("elementwise_sub", {}, inputs=[a.name, b.name])
    outputs += program.node("square_grad", {}, inputs=[a.name, "", b.name])
    outputs += program.node("sum", {}, inputs=[a.name, b.name, a.name])
    actual, _ = program.run(kfuse, outputs)
    for value, expected in zip(actual, [x - y, x - y, 2 * x * y, x + y + x], strict=True):
        assert_same_bits(value, expected)


def test_a_gradient_needs_only_the_inputs_of_the_results_that_are_wanted(kfuse):
    x, y, g = randoms(3, 4, 8)
    program = Program()
    a, b, seed = map(program.input, (x, y, g))
    given = {"Out@GRAD": seed}
    dx, _ = program.node("elementwise_mul_grad", given | {"Y": b}, [True, False])
    _, dy = program.node("elementwise_mul_grad", given | {"X": a, "Y": None}, [False, True])
    (dividend,) = program.node("elementwise_div_grad", given | {"Y": b})
    both = program.node("elementwise_sub_grad", given, [True, True])
    # With Y absent, only the declared type can say that it was broadcast.
    declared = [tensor_type(g.dtype, shape) for shape in (g.shape, [4])]
    _, bias = program.node(
        "elementwise_add_grad", given | {"axis": 0}, [False, True], result_types=declared
    )
    (*exact, summed), _ = program.run(kfuse, [dx, dy, dividend, *both, bias])
    for value, expected in zip(exact, [g * y, g * x, g / y, g, -g], strict=True):
        assert_same_bits(value, expected)
    assert_matches(summed, g.sum(1), g.double().sum(1))


def test_the_values_that_paddles_formulas_lose(kfuse):
    x = torch.tensor([NAN, 1, -0.0, 1e-20, -200, INF])
    y = torch.tensor([1, NAN, 0, 1e-20, 3, -INF])
    g = torch.full_like(x, INF)
    program = Program()
    a, b, seed = map(program.input, (x, y, g))
    outputs = [program.relu(a), program.tanh(a), program.elementwise_max(a, b)]
    outputs += [program.elementwise_min(a, b), program.scale(a, scale=1.0, bias=0.0)]
    outputs += program.node("elementwise_max_grad", {"X": a, "Y": b, "Out@GRAD": seed}, [True] * 2)
    (relu, tanh, larger, smaller, scaled, dx, dy), _ = program.run(kfuse, outputs)
    same = {"rtol": 1e-6, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(relu, x.relu(), **same)
    torch.testing.assert_close(tanh, x.tanh(), **same)
    torch.testing.assert_close(larger, x.maximum(y), **same)
    torch.testing.assert_close(smaller, x.minimum(y), **same)
    assert_same_bits(scaled, x)
    assert (dx.tolist(), dy.tolist()) == ([0, 0, 0, 0, 0, INF], [0, 0, INF, INF, INF, 0])


def test_integers(kfuse):
    x = torch.tensor([7, -7, 2**31 - 1], dtype=torch.int32)
    program = Program()
    a, two = program.input(x), program.fill_constant(shape=[], dtype=2, value=2.0)
    large = program.fill_constant(shape=[], dtype=3, value=9e15, str_value=str(2**53 + 1))
    outputs = [program.elementwise_div(a, two), program.scale(a, scale=2.0, bias=1.0), large]
    actual, _ = program.run(kfuse, outputs)
    assert [value.tolist() for value in actual] == [[3, -3, 2**30 - 1], [15, -13, -1], 2**53 + 1]


def test_views_and_reductions(kfuse):
    def program(F, x):
        return [
            F.reshape2(x, shape=[0, -1, 2]),
            F.squeeze2(x, axes=[]),
            F.squeeze2(x, axes=[0, -3]),
            F.unsqueeze2(x, axes=[0, 2, -1]),
            F.slice(x, axes=[0, 3], starts=[-2, 1], ends=[2**31 - 1, 2], decrease_axis=[3]),
            F.reduce_sum(x),
            F.reduce_mean(x, dim=[0, -1], keep_dim=True),
            F.reduce_min(x, dim=[2]),
            F.reduce_max(x, reduce_all=True),
        ]

    check(kfuse, program, [random(3, 1, 4, 6)])


def test_batch_norm_takes_equal_values_to_zero(kfuse):
    program, values = Program(), torch.tensor([54321.7, -3e38, 0.1])
    tensors = {name: torch.ones(3) for name in ("Variance", "Mean", "Scale")}
    tensors |= {"Bias": torch.zeros(3), "X": values.view(3, 1, 1).repeat(4, 1, 8, 24)}
    arguments = {name: program.input(tensor) for name, tensor in tensors.items()}
    outputs = program.node("batch_norm", {**arguments, "is_test": False}, [True] * 6)
    (y, mean), _ = program.run(kfuse, [outputs[0], outputs[3]])
    assert not y.any()
    assert mean.tolist() == values.tolist()


@pytest.mark.parametrize("is_test", [True, False])
@pytest.mark.parametrize(("layout", "dtype"), [("NCHW", torch.float32), ("NHWC", torch.float16)])
def test_batch_norm(kfuse, layout, dtype, is_test):
    x = random(4, 3, 5, 6, dtype=dtype) + 30
    scale, bias, mean, variance = (vector.abs() for vector in randoms(4, 3))

    def reference(x, scale, bias, mean, variance):
        y = torch.batch_norm(
            x, scale, bias, mean.clone(), variance.clone(), not is_test, 0, 1e-3, False
        )
        y = y if layout == "NCHW" else y.movedim(1, -1)
        if is_test:
            return [y, mean, variance]
        # Paddle's running variance is the biased one.
        spread, average = torch.var_mean(x.to(mean.dtype), (0, 2, 3), correction=0)
        running = [average.lerp(mean, 0.75), spread.lerp(variance, 0.75)]
        return [y, *running, average, (spread + 1e-3).rsqrt()]

    program = Program()
    tensors = {"Variance": variance, "Mean": mean, "Bias": bias, "Scale": scale}
    tensors["X"] = x if layout == "NCHW" else x.movedim(1, -1).contiguous()
    arguments = {name: program.input(tensor) for name, tensor in tensors.items()}
    arguments |= {"data_layout": layout, "is_test": is_test, "epsilon": 1e-3, "momentum": 0.75}
    outputs = program.node("batch_norm", arguments, [True] * 3 + [not is_test] * 3)
    outputs = outputs[: 3 if is_test else 5]
    actual, _ = program.run(kfuse, outputs)
    given = (x, scale, bias, mean, variance)
    for results in zip(
        actual, reference(*given), reference(*(t.double() for t in given)), strict=True
    ):
        assert_matches(*results)


def test_one_plan_serves_every_batch_size(kfuse):
    keys = set()
    for batch in (0, 1, 19):
        g, w = random(batch, 8), random(8, seed=1)
        program = Program()
        program.message["symbols"] = [{"name": "batch", "hint": 16}]
        seed = program.input(g, ["batch", 8])
        arguments = {"X": seed, "Y": program.input(w), "Out@GRAD": seed}
        (dx, dw), report = program.run(
            kfuse, program.node("elementwise_mul_grad", arguments, [True, True])
        )
        assert_same_bits(dx, g * w)
        assert_matches(dw, (g * g).sum(0), (g.double() ** 2).sum(0))
        keys.add(report["key"])
    assert len(keys) == 1


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        ("relu", {}, "its input X is missing [INVALID"),
        ("relu", {"X": ["a", "a"]}, "X is one tensor, not 2"),
        ("relu", {"X": 3}, 'attribute "X" must refer to inputs'),
        ("relu", {"X": "a", "Z": "a"}, "input 1 has none of the names"),
        ("relu", {"X": "a", "slope": 0.1}, 'attribute "slope" is not supported [UNIMPLEMENTED'),
        ("relu", {"X": "a", "op_device": {"text": "cpu"}}, "pinned to the CPU"),
        ("relu_grad", {"X": "a", "Out@GRAD": "a"}, "its input Out is missing"),
        ("tanh_grad", {"Out": "half", "Out@GRAD": "a"}, "dtypes f32 and f16 do not match"),
        ("sum", {"X": ["a", "half"]}, "dtypes f32 and f16 do not match"),
        ("elementwise_add", {"X": "a", "Y": "row", "axis": 0}, "[2, 3] and [3, 1] do not match"),
        ("elementwise_add", {"X": "a", "Y": "row", "axis": 2}, "do not lie within"),
        ("elementwise_add_grad", {"X": "a", "Out@GRAD": "row"}, "do not lie within"),
        ("elementwise_add_grad", {"X": "row", "Out@GRAD": "a", "axis": 0}, "does not broadcast"),
        ("cast", {"X": "a", "in_dtype": 4, "out_dtype": 6}, "in_dtype is f16, and X is f32"),
        ("cast", {"X": "a", "out_dtype": 23}, "element type 23 is not supported"),
        ("fill_constant", {"str_value": {"text": "1x"}}, '"1x" is not a number'),
        ("fill_constant", {"shape": [-1]}, "negative"),
        ("transpose2", {"X": "a", "axis": [0, 0]}, "not a permutation"),
        ("reshape2", {"X": "a", "shape": [1, 1, 0]}, "axis 2 is out of range"),
        ("unsqueeze2", {"X": "a", "axes": [0] * 20}, "axes"),
        ("slice", {"Input": "a", "axes": [0], "starts": [0]}, "differ in length"),
        ("batch_norm", {"X": "row"}, "needs a batch axis"),
        ("batch_norm", {"X": "a", "Scale": "a"}, "Scale must have shape [3], and has [2, 3]"),
    ],
)
def test_bad_nodes_are_named(kfuse, op, arguments, message, tmp_path):
    program = Program()
    tensors = {"a": random(2, 3), "row": random(3), "half": random(2, 3, dtype=torch.float16)}
    variables = {name: program.input(tensor) for name, tensor in tensors.items()}

    def resolved(value):
        if isinstance(value, list):
            return [resolved(item) for item in value]
        return variables[value] if isinstance(value, str) else value

    outputs = program.node(op, {name: resolved(value) for name, value in arguments.items()})
    error = kfuse.error("compile", program.save(tmp_path / "graph.json", outputs))
    assert f"(pd.{op}): " in error
    assert message in error
