"""A task from outside wardround. A site has images/NAME and, white on black, masks/NAME."""

import numpy as np
import torch
from PIL import Image
from torch import nn

from wardround.core.case_scores import scores_of_cases
from wardround.core.errors import Remarks, raise_problems
from wardround.core.examples import Example, Examples
from wardround.core.figures import Measure
from wardround.core.files import make_folder
from wardround.core.task import Learner, Predictions, Task, Trained
from wardround.imaging.frames import FrameReader
from wardround.imaging.images import Files, find_scans, list_files
from wardround.imaging.site_images import read_images

SIDE = 64
METRICS = {"dice": Measure("Dice", at_most=1, judged=True)}


def to_tensor(image):
    return torch.from_numpy(np.array(image.resize((SIDE, SIDE))))[None] / 255


def to_image(tensor):
    return Image.fromarray((tensor[0] * 255).byte().numpy())


class SegmentLearner(Learner):
    def __init__(self, device):
        layers = [nn.Conv2d(1, 16, 5, padding=2), nn.ReLU(), nn.Conv2d(16, 1, 5, padding=2)]
        self.model, self.device = nn.ModuleDict({"net": nn.Sequential(*layers)}).to(device), device

    def outline(self, image):
        return (self.model.net(image.to(self.device) - 0.5) > 0).cpu()

    def loss(self, cases):
        images, masks = torch.stack([torch.stack(c.tensors) for c in cases], 1).to(self.device)
        return nn.functional.binary_cross_entropy_with_logits(self.model.net(images - 0.5), masks)

    def train(self, data, optimisers, work):
        cases = data.of("train")
        for batch in work.batches(len(cases), 8):
            work.step(optimisers.values(), self.loss, [cases[index] for index in batch])
        return Trained({"net": work.examples})

    def score(self, data, split, calibration, min_patients):
        rows, pictures = [], []
        for case in data.of(split):
            image, mask = case.tensors
            found = self.outline(image)
            dice = (2 * (found * mask).sum() + 1) / (found.sum() + mask.sum() + 1)
            rows.append({"case": case.name, "patient": case.patient, "dice": float(dice)})
            pictures.append(to_image(torch.cat([image, mask, found], 2)))
        return scores_of_cases(rows, METRICS, min_patients, pictures.__getitem__)


class SegmentTask(Task):
    """It outlines one structure in a 2D image."""

    metrics = METRICS

    def read_site(self, options, site, progress):
        remarks, cases, images, masks = Remarks(), [], FrameReader(), FrameReader()
        for case in read_images(site, "images", remarks, progress):
            with remarks.problems.gathered():
                mask = masks.read(site.data / "masks" / case.scan.name, case.frame)
                image = to_tensor(case.picture(images))
                pair = image, to_tensor(mask.point(lambda grey: 255 * (grey > 0))).round()
                cases.append(Example(case.caption, case.patient, case.split, pair))
        raise_problems(remarks.problems)
        return Examples(cases, remarks.notes)

    def learner(self, options, plan, runtime):
        return SegmentLearner(runtime.device)

    def predict(self, learner, calibration, source, out, options, progress):
        remarks, results = Remarks(), []
        files = list_files(source) if source.is_dir() else Files(source.parent, [source.name])
        for name, path in find_scans(files, remarks).items():
            with remarks.problems.gathered():
                image, file = FrameReader().read(path), out / f"{name}.mask.png"
                found = to_image(learner.outline(to_tensor(image)))
                make_folder(file.parent)
                found.resize(image.size, Image.Resampling.NEAREST).save(file)
                results.append({"image": name, "mask": str(file)})
        return Predictions(out, len(results), results, remarks.problems)

    def write_phantoms(self, folder):
        rng, (y, x) = np.random.default_rng(0), np.ogrid[:SIDE, :SIDE]
        for site, contrast in {"north": 90, "south": 50, "unseen": 70}.items():
            for number in range(60):
                disc = np.hypot(y - rng.uniform(16, 48), x - rng.uniform(16, 48)) < 12
                noisy = rng.normal(90 + contrast * disc, 30).clip(0, 255)
                for kind, pixels in {"images": noisy, "masks": 255 * disc}.items():
                    file = make_folder(folder / site / kind) / f"{site}-{number}.png"
                    Image.fromarray(pixels.astype(np.uint8)).save(file)
        return folder / "unseen" / "images"
