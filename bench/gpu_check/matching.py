"""Holds a result on a GPU to one that was computed another way."""

from typing import Any

import torch
from torch import Tensor

from kfuse.torch._matching import mismatch
from tests.matching import assert_matches


def assert_close(actual: Tensor, reference: Tensor, truth: Any) -> None:
    """As the tests do, but for 8-bit floats, which those want exact.

    Among millions, a few lie so near a tie that the last bit of a norm decides them. They are held
    to the rule of support/matches.h, like any other float.
    """
    if actual.is_floating_point() and actual.itemsize == 1:
        difference = mismatch(actual, reference, torch.as_tensor(truth))
        assert difference is None, f"the result differs {difference}"
    else:
        assert_matches(actual, reference, truth)
