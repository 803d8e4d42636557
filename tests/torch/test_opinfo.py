"""PyTorch's OpInfo samples against eager: a seeded slice, or all with KFUSE_WHOLE_SUITES=1."""

import collections
import os
import random
from pathlib import Path

import pytest

import kfuse.torch
from tests.torch.harness import kernel_launches
from tests.torch.opinfo import ENTRIES, VARIANTS, check_entry, has_variant

pytestmark = pytest.mark.filterwarnings("ignore")

SLICE = 10
LINES = Path(__file__).with_name("opinfo_left.txt").read_text().splitlines()
LEFT = {word for line in LINES if not line.startswith("#") for word in line.split()}
COMPILED = [name for name in ENTRIES if name not in LEFT]
CASES = [
    (name, variant)
    for name in ENTRIES
    for variant in (["float32"] if name in LEFT else VARIANTS)
    if has_variant(name, variant)
]
if os.environ.get("KFUSE_WHOLE_SUITES") != "1":
    CASES = sorted(CASES, key=lambda case: random.Random(str(case)).random())[:SLICE]


@pytest.fixture(scope="module")
def tally():
    """Counts the cases that pass. `pytest -s` shows the totals."""
    counts = collections.Counter()
    yield counts
    for (variant, outcome), count in sorted(counts.items()):
        print(f"\n{variant}: {count} {outcome}", end="")


@pytest.mark.parametrize(("name", "variant"), CASES)
def test_entry(name, variant, tally):
    if (name, variant) == ("index_fill", "gradient"):
        # PyTorch traces the gradient by a tensor `value` with a wrong size.
        with pytest.raises(RuntimeError, match="was traced as"):
            check_entry(name, variant)
        tally[variant, "refused with an error"] += 1
    elif name in LEFT or f"{name}:{variant}" in LEFT:
        is_compared = check_entry(name, variant, fullgraph=False)
        tally[variant, "left to PyTorch" if is_compared else "random or uninitialised"] += 1
    else:
        assert check_entry(name, variant, fallback=False), "its values were not compared"
        assert kfuse.torch.reports(), "the backend was given no graph"
        tally[variant, "compiled, to kernels" if kernel_launches() else "compiled, to none"] += 1


def test_most_entries_are_compiled():
    assert {word.split(":")[0] for word in LEFT} <= ENTRIES.keys()
    assert len(COMPILED) >= 400
