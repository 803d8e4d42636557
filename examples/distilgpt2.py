"""Generates ten tokens with distilgpt2 and its KV cache, eagerly and then through kfuse.

It needs `transformers`, and runs on the GPU if there is one and else on the simulator.
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kfuse.torch

NAME = "distilbert/distilgpt2"
place, device = ("cuda", "cuda") if torch.cuda.is_available() else ("cpu", "sim")

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME).to(place)
prompt = tokenizer("The quick brown fox", return_tensors="pt").to(place)


def generate():
    tokens = model.generate(**prompt, max_new_tokens=10, do_sample=False, use_cache=True)
    return tokens[0].tolist()


expected = generate()
options = {"device": device, "fallback": False}
model.forward = torch.compile(model.forward, backend="kfuse", options=options, fullgraph=True)
tokens = generate()

for report in kfuse.torch.reports():
    print(report)
print(f"kfuse: {tokenizer.decode(tokens)!r}\neager: {tokenizer.decode(expected)!r}")
assert tokens == expected
