"""P-FIN as a user would write it: transformers and plain PyTorch, with frozen encoders."""

import csv

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from transformers import AutoModel, AutoTokenizer

BATCH, WIDTH, LABELS = 32, 256, 3


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.resnet = AutoModel.from_pretrained("microsoft/resnet-50").requires_grad_(False)
        self.bert = AutoModel.from_pretrained("google-bert/bert-base-uncased").requires_grad_(False)
        self.tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
        self.image, self.text = nn.Linear(2048, WIDTH), nn.Linear(768, WIDTH)
        self.query = nn.Parameter(torch.randn(WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, batch_first=True)
        self.imputer = nn.TransformerEncoder(layer, 2)
        self.moments = nn.Linear(WIDTH, 2 * WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 1, batch_first=True)
        self.classifier = nn.Linear(2 * WIDTH, LABELS)

    def forward(self, pixels, reports):
        """The logits, and the imputer's loss. Without any report, BERT does not run."""
        image = F.normalize(self.image(self.resnet(pixels).pooler_output.flatten(1)))
        asked = self.imputer(torch.stack([self.query.expand_as(image), image], 1))[:, 0]
        mean, log_variance = self.moments(asked).chunk(2, 1)
        text, loss = mean * torch.sigmoid(-log_variance), 0
        if any(reports):
            tokens = self.tokenizer(reports, padding=True, truncation=True, return_tensors="pt")
            text = F.normalize(self.text(self.bert(**tokens.to(pixels.device))[0][:, 0]))
            loss = F.gaussian_nll_loss(mean, text.detach(), log_variance.exp())
        both = torch.stack([image, text.to(image)], 1)
        return self.classifier((both + self.attention(both, both, both)[0]).flatten(1)), loss


def inputs(site):
    with (site / "cases.csv").open() as table:
        return [(site / row["image"], row["report"]) for row in csv.DictReader(table)]


def load(cases, device, size=224):
    batch = np.stack([Image.open(file).convert("RGB").resize((size, size)) for file, _ in cases])
    pixels = torch.tensor(batch, device=device).permute(0, 3, 1, 2) / 255
    return pixels, [report for _, report in cases]


def trainer(site, device, precision, size):
    """At a site without reports, as most are. Its batch is already in memory."""
    model = Model().to(device).eval()
    optimiser = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-4)
    pixels, _ = load(inputs(site)[:BATCH], device, size)

    def step():
        optimiser.zero_grad()
        with precision:
            logits, loss = model(pixels, [])
            loss = loss + F.binary_cross_entropy_with_logits(logits, torch.ones_like(logits))
        loss.backward()
        optimiser.step()
        loss.item()
        return len(pixels)

    return step


def predictor(site, out, device, precision):
    model, cases = Model().to(device).eval(), inputs(site)
    with (out / "predictions.csv").open("w") as table:
        for start in range(0, len(cases), 8):
            with torch.no_grad(), precision:
                logits, _ = model(*load(cases[start : start + 8], device))
            csv.writer(table).writerows(logits.sigmoid().tolist())
            yield len(logits)
