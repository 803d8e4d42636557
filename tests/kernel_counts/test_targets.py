"""The workloads' kernels meet the targets of docs/counts.md that need no disassembler."""

import pytest

import kfuse
from bench.kernel_counts.cases import count_plan, export
from bench.workloads import WORKLOADS


@pytest.fixture(scope="module")
def client():
    return kfuse.Client()


@pytest.mark.parametrize("name", WORKLOADS)
def test_counts(name, client):
    counts = count_plan(export(WORKLOADS[name]), client, with_sass=False)
    assert counts.misses() == [], counts
    # Less than the least would be a fault of the method.
    assert counts.traffic >= 0.999 - 3 * counts.traffic_error, counts
