"""The cache across processes, and forked workers."""

import json
import warnings

import torch
from torch.utils.data import DataLoader, Dataset

import kfuse.torch
from tests.torch.harness import compiled, output_of, randn, start_python


def small_model():
    return torch.nn.Sequential(torch.nn.Linear(8, 24), torch.nn.GELU(), torch.nn.LayerNorm(24))


def train_once():
    """The summaries of the forward and the backward plan."""
    x = randn(5, 8)
    compiled(small_model().to(x.device), fallback=False)(x).sum().backward()
    return [report.summary for report in kfuse.torch.reports()]


def test_a_second_process_makes_no_nvrtc_call():
    first = train_once()
    program = """
        import json
        from tests.torch.test_processes import train_once
        print(json.dumps(train_once()))
    """
    second = json.loads(output_of(start_python(program)))
    assert [summary["nvrtc_compiles"] > 0 for summary in first] == [True, True]
    assert [(s["key"], s["cache"], s["nvrtc_compiles"]) for s in second] == [
        (summary["key"], "hit", 0) for summary in first
    ]


class Transformed(Dataset):
    """Gives what two functions make of an item, what was warned of, and the plans' reports."""

    def __init__(self, *functions):
        self.functions = functions

    def __len__(self):
        return 2

    def __getitem__(self, index):
        x = torch.full((9,), float(index))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            # The second slice fails the guard on alignment.
            results = [fn(part)[0].item() for fn in self.functions for part in (x[:8], x[1:])]
        messages = [str(w.message) for w in caught if "kfuse" in str(w.message)]
        return results, messages, [report.summary is not None for report in kfuse.torch.reports()]


def test_dataloader_workers_run_loaded_plans_and_are_eager_on_a_miss():
    # Always on the simulator, and with no GPU in sight: TorchDynamo calls CUDA whenever it can,
    # and CUDA does not survive a fork.
    program = """
        from tests.torch.test_processes import check_dataloader_workers
        check_dataloader_workers()
    """
    output_of(start_python(program, CUDA_VISIBLE_DEVICES=""))


def check_dataloader_workers():
    options = {"device": "sim", "require_server": False}
    loaded, fresh = compiled(lambda x: x * 2 + 1, **options), compiled(lambda x: x - 5, **options)
    loaded(torch.ones(8))
    loader = DataLoader(
        Transformed(loaded, fresh), None, num_workers=2, multiprocessing_context="fork", timeout=300
    )
    items = list(loader)
    assert [results for results, _, _ in items] == [[1, 1, -5, -5], [3, 3, -4, -4]]
    for _, messages, has_plan in items:
        assert len(messages) == 1
        assert "forked" in messages[0]
        assert has_plan == [True, False, False]

    # The parent's connection is unharmed.
    assert fresh(torch.ones(8))[0] == -4
    assert kfuse.torch.reports()[-1].summary["steps"]["kernel"] == 1
