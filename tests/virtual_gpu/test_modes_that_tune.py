"""torch.compile's modes at a size that is worth tuning, in a new process on the null GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.clients.cli.programs import Server
from tests.virtual_gpu.clock import Clock

ROOT = Path(__file__).parents[2]

PROGRAM = """
import json, torch, kfuse.torch

def outcome(mode):
    torch.compiler.reset()
    fused = torch.compile(lambda x: x.softmax(-1), backend="kfuse", mode=mode)
    for _ in range(3):
        fused(x)
    report = kfuse.torch.reports()[-1]
    return {**report.summary, "text": str(report)}

x = torch.empty(8192, 1024, device="cuda")
outcomes = [outcome("default")]
hog = torch.empty(torch.cuda.mem_get_info()[0] - (300 << 20), dtype=torch.uint8, device="cuda")
outcomes.append(outcome("max-autotune-no-cudagraphs"))
del hog
torch.cuda.empty_cache()
outcomes += map(outcome, ["max-autotune", "max-autotune-no-cudagraphs", "reduce-overhead"])
print(json.dumps(outcomes))
"""


def test_only_the_max_autotune_modes_tune(tmp_path):
    def second_is_fastest(name, _):
        return 20_000 if list(clock.launches).index(name) == 1 else 30_000

    with Server(tmp_path) as server, Clock(second_is_fastest) as clock:
        command = [ROOT / "scripts" / "virtual-gpu", "--null", sys.executable, "-c", PROGRAM]
        variables = os.environ | clock.variables | {"KFUSE_SERVER": server.address}
        output = subprocess.check_output(command, cwd=ROOT, env=variables, timeout=600)
    default, cramped, first, later, replayed = json.loads(output)

    assert "tuning" not in default
    assert cramped["key"] == replayed["key"] == default["key"]
    assert "not fully tuned: timing needs" in cramped["text"]
    [candidates] = first["tuning"]["timed"]
    assert len(candidates) == len(clock.launches)
    assert [kernel["name"] for kernel in first["kernels"]] == [list(clock.launches)[1]]
    assert later["key"] == first["key"]
    assert later["tuning"] == {"timed": [], "obstacle": None}
