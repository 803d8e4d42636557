"""What release 0.1.0 stored opens whole: graphs, plans, a cache and an exported bundle.

That release wrote the files in 0.1.0/. They are never written again.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.clients.cli.programs import Server

STORED = Path(__file__).with_name("0.1.0")
KEYS = {
    "rms_norm": "5a0c155b9637c4e46c1f42aa78abbc78632c48a44ac3f72a025308c39aa96172",
    "softmax": "7a8edee3caa616caf382d840fd4a6ad60a6e36f6c1d99855f6d7e2ce71e49779",
    "aten": "05972f6f478f078f224bc64c4136daa53e36368c3d773e12f693246236dbde91",
}


def softmax_case():
    rows = torch.randn(7, 128)
    return [rows], [(rows * 0.125).softmax(-1)]


def aten_case():
    x, w, cache = torch.randn(5, 64), torch.randn(64, 96), torch.randn(9, 96)
    at, y = torch.tensor([8, 0, 3, 2, 5]), torch.softmax(x @ w, -1)
    return [x, w, cache, at], [y.sum(0), x * 0, x[1:], cache.index_copy(0, at, y)]


@pytest.mark.parametrize(("name", "case"), [("softmax", softmax_case), ("aten", aten_case)])
def test_a_plan_runs(kfuse, name, case):
    torch.manual_seed(0)
    inputs, expected = case()
    given = {f"input{k}": x.numpy() for k, x in enumerate(inputs)}
    outputs, _ = kfuse.run(STORED / f"{name}.plan", "sim", given)
    for found, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("file", ["rms_norm.txtpb", "softmax.json"])
def test_a_graph_runs_as_the_host_evaluates_it(kfuse, file):
    flags = ["--symbol", "rows=9"] if file == "softmax.json" else []
    assert kfuse.json("run", STORED / file, "--device", "sim", "--check", *flags)["outputs"]


def test_an_exported_graph_compiles(kfuse):
    assert kfuse.json("compile", STORED / "aten.pb")["steps"]["kernel"] > 0


def assert_serves_the_plans(kfuse, folder):
    server = Server(folder)
    assert kfuse.json("cache", "stats", "--cache-dir", server.cache)["entries"] == 9
    with server:
        for name, key in KEYS.items():
            server.cli.text("fetch", key, "-o", folder / "fetched")
            assert (folder / "fetched").read_bytes() == (STORED / f"{name}.plan").read_bytes()


def test_a_cache_opens(kfuse, tmp_path):
    (tmp_path / "cache").mkdir(0o700)
    shutil.copyfile(STORED / "cache.sqlite3", tmp_path / "cache" / "cache.sqlite3")
    assert_serves_the_plans(kfuse, tmp_path)


def test_a_bundle_imports(kfuse, tmp_path):
    flags = "--cache-dir", tmp_path / "cache", "--fleet-key-file", STORED / "fleet.key"
    kfuse.text("cache", "import", STORED / "cache.bundle", *flags)
    assert_serves_the_plans(kfuse, tmp_path)
