"""Three SGD steps of a tiny language model, compiled and eager."""

import copy
import datetime

import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

import kfuse.torch
from bench import models
from tests.matching import assert_matches
from tests.torch.harness import PLACE, InFloat64, compiled


def trainable(name, checkpointing=False):
    """A model in training mode with its dropout off, and a batch."""
    model, tokens = (part.to(PLACE) for part in models.build(name, tiny=True))
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    if checkpointing:
        model.model.gradient_checkpointing_enable({"use_reentrant": False})
        # Its hook calls requires_grad_(), which breaks the graph, and nothing here is frozen.
        model.model.disable_input_require_grads()
    return model.train(), tokens


def own_part(x):
    return x.to_local() if isinstance(x, DTensor) else x


def sharded(model):
    mesh = distributed.init_device_mesh(PLACE, (2,))
    for module in list(model.modules()):
        if isinstance(module, torch.nn.ModuleList):
            for layer in module:
                fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def train(model, tokens):
    """Each step's loss, and then all its gradients as one vector."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    history = []
    for _ in range(3):
        optimizer.zero_grad()
        logits = model(tokens).flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, tokens.flatten() % logits.size(1))
        loss.backward()
        history += [
            loss.detach(),
            torch.cat([own_part(p.grad).flatten() for p in model.parameters()]),
        ]
        optimizer.step()
    return history


def assert_trains_like_eager(model, tokens, compile_model, wrap=lambda model: model):
    reference = train(wrap(copy.deepcopy(model)), tokens)
    exact = wrap(copy.deepcopy(model).double())
    with InFloat64():
        truth = train(exact, tokens)
    actual = train(compile_model(wrap(model)), tokens)
    for results in zip(actual, reference, truth, strict=True):
        assert_matches(*results)
    assert actual[-2] < actual[0], "the loss did not fall"


def run_rank(rank, store, scheme):
    """Rank 0 compiles and rank 1 does not. Each prints how many plans with kernels it ran."""
    distributed.init_process_group(
        "gloo", f"file://{store}", datetime.timedelta(minutes=5), world_size=2, rank=rank
    )

    def compile_model(model):
        return compiled(model, fullgraph=False) if rank == 0 else model

    # TorchDynamo cuts a model at each bucket's end, which these would not otherwise reach.
    distributed._DEFAULT_FIRST_BUCKET_BYTES = 100_000
    wrap = {"ddp": DistributedDataParallel, "fsdp2": sharded}[scheme]
    for name in ("gpt2", "llama"):
        model, tokens = trainable(name)
        assert_trains_like_eager(model, tokens + rank, compile_model, wrap)
    distributed.destroy_process_group()
    summaries = [report.summary for report in kfuse.torch.reports() if report.summary]
    print(sum(summary["steps"]["kernel"] > 0 for summary in summaries))
