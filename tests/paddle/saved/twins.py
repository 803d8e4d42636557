"""Ops that Paddle and ONNX both have, and that must compile to the same kernels.

`F` is paddle.nn.functional, which only export.py imports.
"""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Twin:
    paddle: Callable[..., object]  # It takes `F`, then the inputs.
    onnx: str  # Nodes that make y of the inputs x, a, b, c and d.
    shapes: list[list[int]] = field(default_factory=lambda: [[8, 40]])


IMAGES, CHANNELS = [2, 6, 5, 7], [6]
# Two columns go before the others, and one after.
PADS = "p = Constant<value_ints = [0, 0, 0, 0, 2, 0, 0, 0, 0, 1]>()"


def pad(paddle_mode, onnx_mode):
    return Twin(
        lambda F, x: F.pad(x, [2, 1, 0, 0, 0, 0], paddle_mode, data_format="NCDHW"),
        f'{PADS} y = Pad<mode = "{onnx_mode}">(x, p)',
        [[2, 3, 2, 5, 7]],
    )


TWINS = {
    "softmax": Twin(lambda F, x: F.softmax(x), "y = Softmax(x)"),
    "log_softmax": Twin(lambda F, x: F.log_softmax(x), "y = LogSoftmax(x)"),
    "long_log_softmax": Twin(lambda F, x: F.log_softmax(x), "y = LogSoftmax(x)", [[2, 2_000_000]]),
    "layer_norm": Twin(
        lambda F, x, a, b: F.layer_norm(x, 40, a, b),
        "y = LayerNormalization(x, a, b)",
        [[8, 40], [40], [40]],
    ),
    "group_norm": Twin(
        lambda F, x, a, b: F.group_norm(x, 2, weight=a, bias=b),
        "y = GroupNormalization<num_groups = 2>(x, a, b)",
        [IMAGES, CHANNELS, CHANNELS],
    ),
    "instance_norm": Twin(
        lambda F, x, a, b: F.instance_norm(x, weight=a, bias=b),
        "y = InstanceNormalization(x, a, b)",
        [IMAGES, CHANNELS, CHANNELS],
    ),
    "batch_norm": Twin(
        lambda F, x, a, b, c, d: F.batch_norm(x, c, d, a, b),
        "y = BatchNormalization(x, a, b, c, d)",
        [IMAGES, *[CHANNELS] * 4],
    ),
    "activations": Twin(
        lambda F, x: F.softsign(F.celu(F.selu(F.elu(F.hardswish(F.gelu(F.leaky_relu(x))))))),
        "a = LeakyRelu(x) b = Gelu(a) c = HardSwish(b) d = Elu(c)"
        " e = Selu(d) f = Celu(e) y = Softsign(f)",
    ),
    "p_norm": Twin(
        lambda F, x: x.norm(2, 1, True), "a = Constant<value_ints = [1]>() y = ReduceL2(x, a)"
    ),
    "max_pool": Twin(
        lambda F, x: F.max_pool2d(x, 3, 1, 1),
        "y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
        [IMAGES],
    ),
    "average_pool": Twin(
        lambda F, x: F.avg_pool2d(x, 3, 1, 1),
        "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
        [IMAGES],
    ),
    "global_pool": Twin(
        lambda F, x: F.adaptive_avg_pool2d(x, 1), "y = GlobalAveragePool(x)", [IMAGES]
    ),
    "reflect": pad("reflect", "reflect"),
    "replicate": pad("replicate", "edge"),
    "wrap": pad("circular", "wrap"),
    "triangle": Twin(lambda F, x: x.triu(), "y = Trilu(x)"),
}
