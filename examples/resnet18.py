"""Classifies an image of noise with timm's resnet18, eagerly and then through kfuse.

It needs `timm`, and runs on the GPU if there is one and else on the simulator.
"""

import timm
import torch

import kfuse.torch

place, device = ("cuda", "cuda") if torch.cuda.is_available() else ("cpu", "sim")
# TF32 convolutions would magnify differences in the last place.
torch.backends.cudnn.allow_tf32 = False

torch.manual_seed(0)
model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval().to(place)
image = torch.randn(1, 3, 224, 224, device=place)
options = {"device": device, "fallback": False}
fused = torch.compile(model, backend="kfuse", options=options, fullgraph=True)

with torch.no_grad():
    expected, logits = model(image), fused(image)

print(*kfuse.torch.reports())
print(f"kfuse: {logits.topk(5).indices[0].tolist()}\neager: {expected.topk(5).indices[0].tolist()}")
print(f"the logits differ by at most {(logits - expected).abs().max():.1e}")
torch.testing.assert_close(logits, expected)
