"""Gives PyTorch's ops their values, in each Python process on the virtual GPU that starts CUDA."""

import importlib.util
import os
import sys


def _install():
    from tests.virtual_gpu import values

    values.install()


class _AfterTorch:
    """A finder that only notes when torch has been imported."""

    def find_spec(self, name, path, target=None):
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)
        execute = spec.loader.exec_module

        def execute_and_hook(torch):
            execute(torch)
            torch.cuda._lazy_call(_install)

        spec.loader.exec_module = execute_and_hook
        return spec


if os.environ.get("KFUSE_VIRTUAL_GPU") == "values":
    sys.meta_path.insert(0, _AfterTorch())
