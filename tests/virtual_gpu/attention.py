"""CUDA's three attention kernels and their gradients, written out in float32.

As in those kernels, the backward pass takes the weights from the saved log-sum-exp, and the dropout
from the saved seed. A result that only the kernels have a use for is None.
"""

import math

import torch
import torch.nn.functional as F

aten = torch.ops.aten


def _for_each_head(x, q):
    return x.float().repeat_interleave(q.size(1) // x.size(1), 1)


def _scale(q, scale):
    return q.size(-1) ** -0.5 if scale is None else scale


def _scores(q, k, bias, is_causal, scale):
    scores = q.float() @ _for_each_head(k, q).mT * _scale(q, scale)
    if bias is not None:
        scores += bias
    if is_causal:
        scores.masked_fill_(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return scores


def _dropout(weights, chance, seed):
    if not chance:
        return 1
    generator = torch.Generator().manual_seed(int(seed.flatten()[0]))
    return (torch.rand(weights.shape, generator=generator) >= chance) / (1 - chance)


def _forward(q, k, v, bias, chance, is_causal, scale):
    """A row that is wholly masked gives zeros."""
    scores = _scores(q, k, bias, is_causal, scale)
    totals = scores.logsumexp(-1).nan_to_num(math.nan, math.inf, 0)
    weights = scores.softmax(-1).masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
    seed = torch.randint(2**62, ()) if chance else torch.tensor(0)
    return weights * _dropout(weights, chance, seed) @ _for_each_head(v, q), totals, seed


def _backward(gradient, q, k, v, bias, out, totals, seed, chance, is_causal, scale):
    totals = totals.flatten(2)[:, :, : q.size(2), None]
    weights = (_scores(q, k, bias, is_causal, scale) - totals).exp()
    kept, gradient = _dropout(weights, chance, seed), gradient.float()
    along_out = (gradient * out).sum(-1, keepdim=True)
    by_scores = weights * (gradient @ _for_each_head(v, q).mT * kept - along_out)
    scaled = by_scores * _scale(q, scale)

    def over_groups(x):
        return x.unflatten(1, (k.size(1), -1)).sum(2)

    by_k, by_v = over_groups(scaled.mT @ q.float()), over_groups((weights * kept).mT @ gradient)
    return scaled @ _for_each_head(k, q), by_k, by_v, by_scores


def _efficient(q, k, v, bias, _, chance=0.0, is_causal=False, *, scale=None):
    out, totals, seed = _forward(q, k, v, bias, chance, is_causal, scale)
    return out, F.pad(totals, (0, -q.size(2) % 32), value=math.inf), seed, None


def _efficient_backward(
    gradient, q, k, v, bias, out, totals, seed, _, chance, __, is_causal=False, *, scale=None
):
    return _backward(gradient, q, k, v, bias, out, totals, seed, chance, is_causal, scale)


def _flash(q, k, v, chance=0.0, is_causal=False, _=False, *, scale=None):
    out, totals, seed = _forward(q, k, v, None, chance, is_causal, scale)
    return out, totals, *[None] * 4, seed.repeat(2), None, None


def _flash_by_positions(q, k, v, *rest, scale=None, **_):
    """The op within, whose tensors have their positions before their heads."""
    out, totals, *others = _flash(*(x.transpose(1, 2) for x in (q, k, v)), *rest[4:], scale=scale)
    return out.transpose(1, 2), totals, *others[4:]


def _flash_backward(gradient, q, k, v, out, totals, *rest, scale=None):
    chance, is_causal, seed, _ = rest[4:]
    return _backward(gradient, q, k, v, None, out, totals, seed, chance, is_causal, scale)[:3]


def _cudnn(q, k, v, bias, _, chance=0.0, is_causal=False, __=False, *, scale=None):
    out, totals, seed = _forward(q, k, v, bias, chance, is_causal, scale)
    return out, totals, *[None] * 4, seed, None, None


def _cudnn_within(q, k, v, bias, *rest, scale=None):
    return _cudnn(q, k, v, bias, *rest[4:], scale=scale)


def _cudnn_backward(gradient, q, k, v, out, totals, seed, _, bias, *rest, scale=None):
    return _backward(gradient, q, k, v, bias, out, totals, seed, *rest[4:], scale)[:3]


REFERENCES = {
    aten._cudnn_attention_forward.default: _cudnn_within,
    aten._flash_attention_forward.default: _flash_by_positions,
    aten._scaled_dot_product_efficient_attention.default: _efficient,
    aten._scaled_dot_product_efficient_attention_backward.default: _efficient_backward,
    aten._scaled_dot_product_flash_attention.default: _flash,
    aten._scaled_dot_product_flash_attention_backward.default: _flash_backward,
    aten._scaled_dot_product_cudnn_attention.default: _cudnn,
    aten._scaled_dot_product_cudnn_attention_backward.default: _cudnn_backward,
}
