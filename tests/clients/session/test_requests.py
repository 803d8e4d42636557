"""What a request says of its GPU and its likely sizes, and what serves when there is no server."""

import json

import numpy as np
import pytest

from kfuse import Client, Graph, Model
from tests.clients.cli.programs import Cli
from tests.clients.client.replicas import (
    ROOT,
    SOFTMAX,
    Code,
    alter_plan,
    error_of,
    fail,
    python_output,
)

# Its GPU 0 is an H100, and its GPU 1 an A100.
VIRTUAL_GPU = {"LD_LIBRARY_PATH": str(ROOT / "build/release/virtual-gpu")}
H100, A100, UNSPECIFIED = (132, 227 << 10, 50 << 20, 8), (108, 163 << 10, 40 << 20, 0), (0,) * 4


def requests(replica):
    return [call.request for call in replica.calls if call.method == "Compile"]


def gpus(replica):
    fields = ("multiprocessors", "shared_bytes_per_block", "l2_bytes", "max_cluster_blocks")
    return [tuple(getattr(request.gpu, name) for name in fields) for request in requests(replica)]


def hints(replica):
    return [request.graph.symbols[0].hint for request in requests(replica)]


def hinted(hint):
    message = json.loads(SOFTMAX.read_text())
    message["symbols"][0]["hint"] = hint
    return Graph(message)


def scores(rows):
    return np.zeros((rows, 128), np.float32)


def test_a_request_describes_the_gpu_that_it_is_for(start_replica):
    replica = start_replica(*[fail(Code.INTERNAL)] * 100)
    variables = {"KFUSE_SERVER": replica.address, **VIRTUAL_GPU}
    cli = Cli(**variables)
    for flags in ([], ["--device=cuda:1"], ["--arch=9.0"], ["--arch=80"], ["--device=sim"]):
        cli.error("run", SOFTMAX, "--symbol", "rows=1", *flags)
    cli.error("compile", SOFTMAX)
    program = f"""
        import contextlib, kfuse
        with contextlib.suppress(kfuse.Error):
            kfuse.Model({str(SOFTMAX)!r}, "cuda:1").plan
    """
    python_output(program, **variables)
    assert gpus(replica) == [H100, A100, H100, UNSPECIFIED, UNSPECIFIED, UNSPECIFIED, A100]


def test_a_model_hints_at_its_first_sizes_unless_its_graph_does(start_replica, tmp_path):
    replica = start_replica()
    hinted(9000).save(tmp_path / "hinted.json")
    for path, first in ((SOFTMAX, 20), (SOFTMAX, 0), (tmp_path / "hinted.json", 20)):
        model = Model(path, "sim", client=Client(replica.address))
        for rows in (first, 200, 1):
            np.testing.assert_array_equal(model.run(scores(rows))[0], scores(rows) + 1 / 128)
        assert model.plan.summary()["steps"]["kernel"] > 0
    assert hints(replica) == [20, 1, 9000]


def test_hints_that_count_alike_share_a_local_entry(start_replica, local_cache):
    replica = start_replica()
    for hint in (0, 400, 2000, 6, 45, 46):
        Client(replica.address).compile(hinted(hint), "sm_90")
    assert hints(replica) == [0, 6, 46]


@pytest.mark.parametrize("flags", [[], ["--cuda-version", "99.0"]], ids=["any driver", "its own"])
def test_a_bundle_made_with_no_gpu_serves_a_gpu_with_no_server(
    flags, start_replica, local_cache, tmp_path
):
    replica, key = start_replica(), tmp_path / "fleet.key"
    key.write_text("k" * 32)
    builder = Cli(KFUSE_SERVER=replica.address, KFUSE_FLEET_KEY_FILE=str(key))
    ahead = builder.json("compile", SOFTMAX, *flags)
    builder.text("cache", "export", tmp_path / "bundle")
    replica.stop()
    job = Cli(**builder.environment, **VIRTUAL_GPU, KFUSE_CACHE_DIR=str(tmp_path / "job"))
    job.text("cache", "import", tmp_path / "bundle")
    report = job.json("run", SOFTMAX, "--symbol", "rows=3", "--check")
    assert (report["key"], report["cache"], report["device"]) == (ahead["key"], "hit", "cuda")


def test_a_plan_for_other_sizes_serves_only_when_the_server_cannot(start_replica, local_cache):
    replica = start_replica()
    client = Client(replica.address)
    client.compile(hinted(2), "sm_90")
    latest = client.compile(hinted(16), "sm_90").summary()
    assert hints(replica) == [2, 16]
    replica.script = [fail(Code.INVALID_ARGUMENT)]
    error_of(Code.INVALID_ARGUMENT, client.compile, hinted(128), "sm_90")
    replica.stop()
    for each in (client, Client(replica.address)):
        for hint in (0, 128):
            assert each.compile(hinted(hint), "sm_90").summary()["key"] == latest["key"]
    error_of(Code.UNAVAILABLE, client.compile, hinted(16), "sm_80")


def test_a_plan_whose_clusters_are_too_large_is_no_substitute(start_replica, local_cache):
    def need_clusters_of_16(plan):
        for kernel in plan.kernels:
            kernel.ptx = kernel.ptx.replace(".maxntid", ".reqnctapercluster 16, 1, 1\n.maxntid")

    replica = start_replica(alter_plan(need_clusters_of_16))
    cli = Cli(KFUSE_SERVER=replica.address, **VIRTUAL_GPU)
    cli.json("compile", SOFTMAX)
    replica.stop()
    assert "[UNAVAILABLE]" in cli.error("run", SOFTMAX, "--symbol", "rows=3")
