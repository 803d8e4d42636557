"""A server with a real NVRTC 12 and a real NVRTC 13."""

import numpy as np
import pytest

from tests.clients.client.replicas import SOFTMAX, Code
from tests.fleet.graphs import chain, plan_of
from tests.fleet.processes import refusal


@pytest.fixture(scope="module")
def nvrtc_12(fleet_tools):
    return next(fleet_tools.rglob("libnvrtc.so.12"))


def test_a_driver_gets_the_newest_nvrtc_that_it_can_load(start_server, nvrtc_12, nvrtc_13):
    server = start_server(KFUSE_NVRTC=f"{nvrtc_13}:{nvrtc_12}")
    assert server.caller.capabilities().nvrtc_versions == ["12.4", "13.0"]
    keys = {"12.4": set(), "13.0": set()}
    choices = {"12.0": "12.4", "12.4": "12.4", "12.10": "12.4", "13.0": "13.0", "14.1": "13.0"}
    for driver, release in (choices | {"": "13.0"}).items():
        response = server.caller.compile(chain(0, cuda_version=driver))
        assert f"release {release}," in plan_of(response).kernels[0].ptx
        keys[release].add(response.key)
    assert len(keys["12.4"] | keys["13.0"]) == server.metric("nvrtc_compiles_total") == 2

    volta = chain(0, cuda_version="13.0")
    volta.arch = "sm_70"
    assert "release 12.4," in plan_of(server.caller.compile(volta)).kernels[0].ptx
    error = refusal(Code.FAILED_PRECONDITION, server.caller.compile, chain(0, cuda_version="11.8"))
    assert "give the server an NVRTC 11.x" not in error.details()
    refusal(Code.INVALID_ARGUMENT, server.caller.compile, chain(0, cuda_version="twelve"))


def test_a_driver_that_is_too_old_is_told(start_server, nvrtc_13):
    caller = start_server("--nvrtc", nvrtc_13).caller
    error = refusal(Code.FAILED_PRECONDITION, caller.compile, chain(0, cuda_version="12.8"))
    assert "give the server an NVRTC 12.x" in error.details()


def test_the_kernels_of_nvrtc_12_are_right(start_server, nvrtc_12):
    scores = np.random.default_rng(0).standard_normal((3, 128), np.float32)
    outputs, _ = start_server("--nvrtc", nvrtc_12).cli.run(SOFTMAX, "sim", {"scores": scores})
    powers = np.exp(scores.astype(np.float64) / 8)
    expected = powers / powers.sum(-1, keepdims=True)
    np.testing.assert_allclose(outputs["probabilities"], expected, rtol=1e-6)
