"""FedCC as a user would write it: transformers + peft. It borrows our head, loss and NMS."""

import json

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from PIL import Image
from transformers import AutoModel

from wardround.tasks.detect.boxes import Targets, suppress
from wardround.tasks.detect.heads.yolo import YoloHead
from wardround.tasks.detect.model import fitted

BATCH, SIZE = 8, 224


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        targets = ["query", "value", "q_proj", "v_proj"]
        self.encoder = get_peft_model(
            AutoModel.from_pretrained("facebook/dinov2-small"),
            LoraConfig(r=32, lora_alpha=32, target_modules=targets),
        )
        self.head = YoloHead(384, 2, 14).to(memory_format=torch.contiguous_format)

    def forward(self, pixels):
        tokens = self.encoder(pixel_values=pixels).last_hidden_state[:, 1:]
        grid = [side // 14 for side in pixels.shape[2:]]
        return self.head(pixels, tokens.transpose(1, 2).unflatten(2, grid))


def inputs(site):
    return sorted(site.glob("images/*"))


def load(files, device, size=SIZE):
    images = [Image.open(file).convert("RGB") for file in files]
    shape = fitted(*images[0].size, size, 14)
    batch = np.stack([image.resize(shape) for image in images])
    return torch.tensor(batch, device=device).permute(0, 3, 1, 2) / 255


def trainer(site, device, precision, size):
    """A step on one batch, which is already in memory. It returns the batch's size."""
    model = Model().to(device).train()
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    pixels, images = load(inputs(site)[:BATCH], device, size), torch.arange(BATCH, device=device)
    boxes = torch.tensor([[20.0, 20, 90, 60]], device=device).repeat(BATCH, 1)
    targets = Targets(images, images % 2, boxes, torch.ones(2, device=device))

    def step():
        optimiser.zero_grad()
        with precision:
            loss = model.head.loss(model(pixels), targets)
        loss.backward()
        optimiser.step()
        loss.item()
        return BATCH

    return step


def predictor(site, out, device, precision):
    """It yields how many files each batch had. It draws no overlays."""
    model, files, rows = Model().to(device).eval(), inputs(site), []
    model.encoder = model.encoder.merge_and_unload()
    for start in range(0, len(files), BATCH):
        with torch.no_grad(), precision:
            output = model(load(files[start : start + BATCH], device))
        for scores, boxes in zip(*model.head.candidates(output), strict=True):
            rows.append(suppress(scores, boxes / SIZE, 0.7, vote=False, min_score=0.5).box.tolist())
        if len(rows) == len(files):
            (out / "detections.json").write_text(json.dumps(rows))
        yield len(output)
