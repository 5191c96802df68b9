"""Training and prediction speed of `detect`, beside transformers + peft on the same input.

The stock stack gets our head and loss, and for training a batch that is already in memory. Ours
also reads and augments. The contenders take turns, and each one's median is shown.
"""

import argparse
import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from PIL import Image
from timing import race
from transformers import AutoModel

from wardround.core.cache import Cache
from wardround.core.progress import Progress
from wardround.core.runtime import choose_runtime
from wardround.core.study import Federation
from wardround.core.work import LocalWork
from wardround.tasks.detect.boxes import Targets, suppress
from wardround.tasks.detect.options import RECIPES, DetectOptions, DetectSite, PredictOptions
from wardround.tasks.detect.phantom import Scanner, write_site
from wardround.tasks.detect.task import DetectTask
from wardround.tasks.detect.yolo_head import YoloHead

STEPS, BATCH, IMAGES = 3, 8, 40
TARGET_ON_BF16 = 3.0


class Stock(torch.nn.Module):
    def __init__(self):
        super().__init__()
        lora = LoraConfig(
            r=32, lora_alpha=32, target_modules=["query", "value", "q_proj", "v_proj"]
        )
        self.encoder = get_peft_model(AutoModel.from_pretrained("facebook/dinov2-small"), lora)
        self.head = YoloHead(384, 2, 14)

    def forward(self, pixels):
        tokens = self.encoder(pixel_values=pixels).last_hidden_state[:, 1:]
        grid = [side // 14 for side in pixels.shape[2:]]
        return self.head(pixels, tokens.transpose(1, 2).unflatten(2, grid))


def stock_training(shape, device, precision):
    model = Stock().to(device).train()
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    pixels, images = torch.rand(BATCH, 3, *shape, device=device), torch.arange(BATCH, device=device)
    boxes = torch.tensor([[20.0, 20, 90, 60]], device=device).repeat(BATCH, 1)
    targets = Targets(images, images % 2, boxes, torch.ones(2, device=device))

    def run():
        for _ in range(STEPS):
            optimiser.zero_grad()
            with precision:
                loss = model.head.loss(model(pixels), targets)
            loss.backward()
            optimiser.step()
        loss.item()
        return STEPS * BATCH

    return run


def stock_prediction(shape, device, images, out):
    model = Stock().to(device).eval()
    files = sorted(images.iterdir())

    @torch.no_grad()
    def run():
        rows = []
        for start in range(0, len(files), BATCH):
            batch = [
                Image.open(f).convert("RGB").resize(shape[::-1])
                for f in files[start : start + BATCH]
            ]
            pixels = torch.tensor(np.stack(batch), device=device).permute(0, 3, 1, 2) / 255
            for scores, boxes in zip(*model.head.candidates(model(pixels)), strict=True):
                found = suppress(scores, boxes / max(shape), 0.7, vote=False, min_score=0.5)
                rows.append(found.box.tolist())
        out.write_text(json.dumps(rows))
        return len(files)

    return run


def ours(recipe, changes, folder, runtime):
    task, options = DetectTask(), DetectOptions(**RECIPES[recipe]["detect"] | changes)
    data = task.read_site(options, DetectSite(data=folder / "site"), Progress())
    plan = task.plan(options, {"site": data.summary(1)})
    trainer, predictor = (task.learner(options, plan, runtime) for _ in range(2))
    prepared, optimisers = trainer.prepare(data, Cache(folder), Progress()), trainer.optimisers()
    predictor.model.eval()

    def train():
        rng = np.random.default_rng(0)
        work = LocalWork(Federation(local_steps=STEPS), 1, runtime, rng, {}, lambda _: None)
        trainer.train(prepared, optimisers, work)
        work.losses[-1].item()
        return work.examples

    @torch.no_grad()
    def predict():
        source, out = folder / "site/images", folder / "out"
        return task.predict(
            predictor, {"min_score": 0.5}, source, out, PredictOptions(), Progress()
        ).inputs

    return train, predict, tuple(prepared.view(data.cases[0]).pixels.shape[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image-size", type=int, default=224, help="of the paper recipe and stock")
    size, runtime = parser.parse_args().image_size, choose_runtime()
    print(
        runtime.describe(),
        f"\nTarget with bf16: paper trains {TARGET_ON_BF16} times as fast as stock",
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_site(folder / "site", Scanner(448, 288, 1.0, 1.0, 0.7), IMAGES, seed=0)
        paper_train, paper_predict, shape = ours("paper", {"image_size": size}, folder, runtime)
        default_train, default_predict, _ = ours("default", {}, folder, runtime)
        training = {"stock": stock_training(shape, runtime.device, contextlib.nullcontext())}
        if runtime.dtype == torch.bfloat16:
            training["stock with autocast"] = stock_training(
                shape, runtime.device, runtime.autocast()
            )
        race("Training", training | {"paper": paper_train, "default": default_train})
        stock = stock_prediction(
            shape, runtime.device, folder / "site/images", folder / "stock.json"
        )
        race("Prediction", {"stock": stock, "paper": paper_predict, "default": default_predict})


if __name__ == "__main__":
    main()
