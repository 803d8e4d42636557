"""Tiny models as users call them, against eager on the CPU: with their default attention, padded
batches, a loss, and sizes that change from call to call."""

import copy

import pytest
import torch
import transformers as hf

import kfuse.torch
from bench.models import TINY
from tests.matching import assert_matches
from tests.torch.harness import PLACE, InFloat64, compiled, needs_gpu

VOCABULARY = 96
TEXT = {**TINY, "vocab_size": VOCABULARY}
MODELS = {
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(**TEXT)),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(num_key_value_heads=2, **TEXT)),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(
            vocab_size=VOCABULARY,
            d_model=32,
            d_kv=8,
            d_ff=48,
            num_layers=1,
            num_heads=4,
            decoder_start_token_id=0,
        )
    ),
    "resnet": lambda: hf.ResNetForImageClassification(
        hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=5)
    ).to(memory_format=torch.channels_last),
}
# The third makes TorchDynamo trace with symbols, and no longer pads to a multiple of 8.
SIZES = ((2, 16), (3, 24), (4, 13))


def batch_for(name, count, length):
    if name == "resnet":
        images = torch.randn(count, 3, 2 * length, 32).to(memory_format=torch.channels_last)
        return {"pixel_values": images, "labels": torch.randint(5, (count,))}
    tokens = torch.randint(1, VOCABULARY, (count, length))
    is_kept = torch.arange(length) < length - 3 * torch.arange(count)[:, None]
    labels = tokens.masked_fill(~is_kept, -100)
    return {"input_ids": tokens * is_kept, "attention_mask": is_kept.long(), "labels": labels}


def results_of(run, model, batch):
    """The scores, the loss, and all the gradients and all the buffers, each as one vector."""
    like = next(model.parameters())
    given = {k: x.to(like if x.is_floating_point() else like.device) for k, x in batch.items()}
    model.zero_grad()
    output = run(**given)
    output.loss.backward()
    gradients = torch.cat([x.grad.flatten() for x in model.parameters() if x.grad is not None])
    statistics = [x.flatten() for name, x in model.named_buffers() if "running" in name]
    return output.logits, output.loss, gradients, torch.cat([gradients[:0], *statistics])


@needs_gpu
@pytest.mark.cuda_path
@pytest.mark.parametrize("name", MODELS)
def test_values_and_gradients(name):
    # Only the ResNet trains, since the others would draw other dropout than the CPU does.
    model = MODELS[name]().train(name == "resnet")
    model.config.use_cache = False
    on_device, exact = copy.deepcopy(model).to(PLACE), copy.deepcopy(model).double()
    fused = compiled(on_device, dynamic=None, fullgraph=False, fallback=False)
    for sizes in SIZES:
        batch = batch_for(name, *sizes)
        with InFloat64():
            truth = results_of(exact, exact, batch)
        found = results_of(fused, on_device, batch), results_of(model, model, batch), truth
        for triple in zip(*found, strict=True):
            assert_matches(*triple)
    assert any(report.summary["steps"]["kernel"] for report in kfuse.torch.reports())
