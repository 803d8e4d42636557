"""The seconds from a new process's built model to its first result, by each route.

Run it on a GPU, or as: scripts/virtual-gpu --null python -m bench.first_call [MODEL...]
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from bench import models
from bench.scoreboard.runs import caches_in

# In order, since each leaves what the next needs. Those with no heading are not printed.
_ROUTES = {
    "inductor": ("Inductor, cold", "warm"),
    "kfuse": ("kfuse, cold", "warm"),
    "save": ("",),
    "load": ("loaded",),
}


def _forward(model: torch.nn.Module, x: torch.Tensor) -> Any:
    return model(x)


def seconds_to_first_result(name: str, route: str, folder: str) -> float:
    os.environ.update(caches_in(folder))
    with torch.device("cuda"):
        model, x = models.build(name)
    saved = Path(folder, "function")
    torch.cuda.synchronize()
    start = time.perf_counter()
    with torch.no_grad():
        if route == "save":
            _save(saved, model, x)
        elif route == "load":
            with saved.open("rb") as file:
                torch.compiler.load_compiled_function(file)(model, x)
        else:
            torch.compile(_forward, backend=route, fullgraph=True)(model, x)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _save(path: Path, model: torch.nn.Module, x: torch.Tensor) -> None:
    torch._dynamo.config.enable_aot_compile = True
    # Guards on the modules of transformers cannot be pickled.
    options: dict[str, Any] = {"guard_filter_fn": lambda guards: [g.name == "x" for g in guards]}
    fn: Any = torch.compile(_forward, backend="kfuse", fullgraph=True, options=options)
    fn.aot_compile(((model, x), {})).save_compiled_function(str(path))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.first_call", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=models.NAMES)
    runs = [(route, heading) for route, headings in _ROUTES.items() for heading in headings]
    names = parser.parse_args().models
    print(f"{'':8}" + "".join(f"{heading:>16}" for _, heading in runs if heading))
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in names:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                times = [pool.apply(seconds_to_first_result, (name, x, folder)) for x, _ in runs]
            cells = (f"{x:16.2f}" for x, (_, heading) in zip(times, runs, strict=True) if heading)
            print(f"{name:8}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
