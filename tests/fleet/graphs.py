"""Requests whose plans and kernels are equal, or differ, to order."""

import random

from tests.clients.client.replicas import message_types

_OPS = ("Tanh", "Sigmoid", "Erf", "Softsign", "Sin", "Atan")


def chain(*kernels, variant=0, **fields):
    """A request with a kernel for each of these numbers. A variant changes the plan alone."""
    request = message_types()["CompileRequest"](arch="sm_90", **fields)
    graph = request.graph
    graph.inputs.add(name="x", type={"dtype": "F32", "shape": ["1024"]})
    graph.inputs.add(name="unused", type={"dtype": "F32", "shape": [str(variant)]})
    value = "x"
    for number in kernels:
        for place in range(4):
            op = _OPS[number // len(_OPS) ** place % len(_OPS)]
            value = add_node(graph, f"onnx.{op}", value)
        # No kernel reaches across a step of the framework.
        value = add_node(graph, "user.step", value, result_types=[graph.inputs[0].type])
    graph.outputs.add(name=value)
    return request


def with_weights(size, seed=0):
    """A request, and so a plan, that holds `size` random bytes."""
    request = message_types()["CompileRequest"](arch="sm_90")
    graph = request.graph
    graph.inputs.add(name="x", type={"dtype": "U8", "shape": [str(size)]})
    data = (random.Random(seed).randbytes(4099) * (size // 4099 + 1))[:size]
    graph.constants.add(name="weights", dtype="U8", shape=[size], data=data)
    graph.outputs.add(name=add_node(graph, "onnx.Add", "x", "weights"))
    return request


def add_node(graph, op, *inputs, **fields):
    """Returns the name of the node's output."""
    name = f"v{len(graph.nodes)}"
    graph.nodes.add(op=op, inputs=inputs, outputs=[name], **fields)
    return name


def plan_of(response):
    return message_types()["Plan"].FromString(response.plan)
