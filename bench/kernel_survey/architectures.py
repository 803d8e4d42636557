"""Twenty architectures from timm and transformers, at their usual widths and with few layers.

Their weights are random. Each function gives a model, and a call of it on one batch.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from bench.scoreboard.jobs import BF16, Compile, Step, hf, tokens, training

# The call takes whether to give the loss, or else the model's result.
Call = Callable[[bool], Tensor]
Architecture = Callable[[], tuple[nn.Module, Call]]


def _timm(name: str, channels_last: bool = False, **settings: Any) -> tuple[nn.Module, Call]:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    # Some models compute with tensors as they are built, which on the null GPU have no values.
    with torch.device("cpu"):
        model = importlib.import_module("timm").create_model(name, **settings)
    if not settings:
        _drop_repeated_blocks(model)
    model.to("cuda", memory_format=layout)
    images, labels = torch.randn(64, 3, 224, 224).to(memory_format=layout), tokens(64)

    def call(gives_loss: bool) -> Tensor:
        logits: Tensor = model(images)
        return nn.functional.cross_entropy(logits, labels) if gives_loss else logits

    return model, call


def _drop_repeated_blocks(model: nn.Module) -> None:
    """Of a row of blocks whose weights have the same shapes, only the first stays."""
    for parent in list(model.modules()):
        before: list[torch.Size] = []
        for name, block in list(parent.named_children()):
            shapes = [weight.shape for weight in block.parameters()]
            if len(shapes) > 2 and shapes == before:
                parent.set_submodule(name, nn.Identity())
            before = shapes


def _transformer(
    task: str, config: Any, labels: Tensor, **inputs: Tensor
) -> tuple[nn.Module, Call]:
    config.use_cache = False
    model = getattr(hf, f"AutoModelFor{task}").from_config(config)

    def call(gives_loss: bool) -> Tensor:
        result: Tensor = model(**inputs, labels=labels if gives_loss else None)[0]
        return result

    return model, call


def _language(task: str, family: str, batch: int, length: int, **settings: Any) -> Architecture:
    def build() -> tuple[nn.Module, Call]:
        config, x = hf.AutoConfig.for_model(family, **settings), tokens(batch, length)
        return _transformer(task, config, x, input_ids=x)

    return build


def _t5() -> tuple[nn.Module, Call]:
    config, y = hf.T5Config(num_layers=1, decoder_start_token_id=0), tokens(32, 128)
    return _transformer("Seq2SeqLM", config, y, input_ids=tokens(32, 512), decoder_input_ids=y)


def _whisper() -> tuple[nn.Module, Call]:
    config, y = hf.WhisperConfig(encoder_layers=1, decoder_layers=1), tokens(16, 100)
    features = torch.randn(16, config.num_mel_bins, 3000)
    return _transformer("SpeechSeq2Seq", config, y, input_features=features, decoder_input_ids=y)


def _wav2vec2() -> tuple[nn.Module, Call]:
    config = hf.Wav2Vec2Config(num_hidden_layers=1, layerdrop=0.0, apply_spec_augment=False)
    sound = torch.randn(8, 160_000)
    return _transformer("AudioClassification", config, tokens(8) % 2, input_values=sound)


def _segformer() -> tuple[nn.Module, Call]:
    config = hf.SegformerConfig(depths=[1, 1, 1, 1], num_labels=19)
    images, labels = torch.randn(8, 3, 512, 512), tokens(8, 512, 512) % 19
    return _transformer("SemanticSegmentation", config, labels, pixel_values=images)


_from_timm = functools.partial(functools.partial, _timm)

ARCHITECTURES: dict[str, Architecture] = {
    "convnext": _from_timm("convnext_tiny", channels_last=True),
    "densenet": _from_timm("densenet121", block_config=(3, 3, 2)),
    "efficientnet": _from_timm("efficientnet_b0", channels_last=True),
    "mixer": _from_timm("mixer_b16_224"),
    "poolformer": _from_timm("poolformer_s12"),
    "regnet": _from_timm("regnety_008"),
    "resnet_group_norm": _from_timm("resnetv2_50d_gn", channels_last=True, layers=[1, 1, 1, 1]),
    "swin": _from_timm("swin_tiny_patch4_window7_224", depths=(2, 1), num_heads=(3, 6)),
    "vgg": _from_timm("vgg11", channels_last=True),
    "vit": _from_timm("vit_base_patch16_224"),
    "bloom": _language("CausalLM", "bloom", 4, 1024, n_layer=1, hidden_size=1024, n_head=16),
    "deberta": _language(
        "MaskedLM",
        "deberta-v2",
        8,
        512,
        num_hidden_layers=1,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
    ),
    "gemma2": _language("CausalLM", "gemma2", 2, 1024, num_hidden_layers=1),
    "gptj": _language("CausalLM", "gptj", 2, 1024, n_layer=1),
    "modernbert": _language("MaskedLM", "modernbert", 8, 1024, num_hidden_layers=2),
    "qwen3": _language("CausalLM", "qwen3", 2, 2048, num_hidden_layers=1),
    "segformer": _segformer,
    "t5": _t5,
    "wav2vec2": _wav2vec2,
    "whisper": _whisper,
}


def inference_job(name: str, compile: Compile) -> Step:
    """Under autocast, as in training."""
    model, call = ARCHITECTURES[name]()
    model.eval()
    forward: Step = torch.autocast("cuda", BF16)(torch.no_grad()(compile(lambda: call(False))))
    return forward


def training_job(name: str, compile: Compile) -> Step:
    model, call = ARCHITECTURES[name]()
    return training(model.train(), lambda: call(True), compile, autocast=True)
