"""Tiny models that PyTorch exported with named dimensions, each from one plan."""

import copy

import pytest
import torch

from bench import models
from kfuse import Model
from tests.matching import assert_matches
from tests.onnx.exporters import export


# Their sizes are the hardest to follow: one slices a table of positions, and one derives a mask.
@pytest.mark.parametrize("name", ["bert", "llama"])
@torch.no_grad()
def test_one_plan_serves_five_sizes(client, tmp_path, name):
    model, x = models.build(name, tiny=True)
    axes = {0: "batch", 1: "length"}
    path = export(model, [x], tmp_path / "model.onnx", "dynamo", dynamic_shapes=[axes])
    exact, fused = copy.deepcopy(model).double(), Model(path, "sim", client=client)
    assert fused.plan.summary()["steps"]["kernel"] > 0  # It is refused unless it serves all sizes.
    for sizes in [(2, 17), (1, 1), (3, 1), (4, 4), (5, 9)]:
        tokens = torch.randint(1000, sizes)
        (actual,) = fused.run(tokens.numpy())
        assert_matches(actual, model(tokens), exact(tokens))
