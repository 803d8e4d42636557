"""Each op of a saved program against Paddle.

On the host's evaluator, or with KFUSE_PADDLE_DEVICE=sim as compiled kernels, which takes longer.
"""

import functools
import json
import os

import pytest

from tests.clients.cli.programs import Cli
from tests.matching import assert_matches
from tests.paddle.saved.cases import FAMILIES

USES = [(family, use) for family in FAMILIES for use in FAMILIES[family].uses]


@functools.cache
def outputs_of(program, family):
    inputs = {f"x_{k}": array for k, array in enumerate(FAMILIES[family].inputs)}
    outputs = Cli().run(program, os.environ.get("KFUSE_PADDLE_DEVICE", "host"), inputs)[0].values()
    return dict(zip(FAMILIES[family].uses, outputs, strict=True))


@pytest.mark.parametrize(("family", "use"), USES)
def test_a_use_of_paddle_matches(family, use, saved):
    ((_, references, truths),) = saved.runs(family)
    position = list(FAMILIES[family].uses).index(use)
    actual = outputs_of(saved.program(family), family)[use]
    assert_matches(actual, references[position], truths[position])


def test_every_op_of_the_dialect_is_used(saved, client):
    used = set()
    for family in FAMILIES:
        (region,) = json.loads(saved.program(family).read_text())["program"]["regions"]
        used |= {op["#"].replace("1.", "pd_op.") for op in region["blocks"][0]["ops"]}
    known = {op for op in client.capabilities()["ops"] if op.startswith("pd_op.")}
    assert known
    assert known <= used
