"""Give a peer the very cases that wardround trains and is scored on, in the peer's own layout."""

import json

import numpy as np
import SimpleITK as sitk
from PIL import Image

from wardround.core.progress import Silent
from wardround.core.registry import find_task
from wardround.core.study.reading import read_study
from wardround.imaging.drawing import spread
from wardround.imaging.frames import FrameReader
from wardround.workflows.data_checks.read_sites import read_sites

TIMED_IMAGES = 120


class Cases:
    """A study's cases with wardround's splits, each under a name that no other site uses."""

    def __init__(self, study_file):
        self.study = read_study(study_file)
        self.task = find_task(self.study.task)
        self.sites = read_sites(self.study, self.task, Silent())
        self.min_patients = self.study.privacy.min_patients

    def of(self, site, split):
        return {f"{site}-{split}-{n:04}": c for n, c in enumerate(self.sites[site].of(split))}

    def pooled(self, split):
        return {name: case for site in self.sites for name, case in self.of(site, split).items()}

    @property
    def classes(self):
        return list(dict.fromkeys(name for site in self.sites.values() for name in site.classes))

    def numbered_boxes(self, case):
        rows = [(self.classes.index(box.label), *box[1:]) for box in case.boxes]
        return np.array(rows, float).reshape(-1, 5)


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def save_frame(case, path):
    FrameReader().read(case.scan.path, case.frame).save(made(path), compress_level=1)


def write_inputs(cases, folder, ending):
    """Write the images whose results are scored, and those on which prediction is timed."""
    unseen = list((cases.pooled("val") | cases.pooled("test")).items())
    for name, case in unseen:
        save_frame(case, folder / "scored" / f"{name}{ending}")
    rows = ["image,pixel_mm"]
    for name, case in spread(unseen, TIMED_IMAGES):
        save_frame(case, folder / "timed" / f"{name}{ending}")
        rows.append(f"{name}{ending},{(case.scan.shape.spacing or [''])[0]}")
    (folder / "timed" / "cases.csv").write_text("\n".join(rows))


def write_boxes(cases, folder):
    for split in ("train", "val"):
        for name, case in cases.pooled(split).items():
            save_frame(case, folder / split / "images" / f"{name}.png")
            lines = [
                f"{label:.0f} {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}\n"
                for label, x0, y0, x1, y1 in cases.numbered_boxes(case)
            ]
            made(folder / split / "labels" / f"{name}.txt").write_text("".join(lines))
    write_inputs(cases, folder, ".png")
    settings = {"train": "train/images", "val": "val/images", "names": cases.classes}
    (folder / "data.yaml").write_text(json.dumps(settings))  # JSON is YAML too


def write_outlines(cases, folder):
    dataset, splits = folder / "Dataset001_Study", {s: cases.pooled(s) for s in ("train", "val")}
    for name, case in (splits["train"] | splits["val"]).items():
        save_frame(case, dataset / "imagesTr" / f"{name}_0000.png")
        labels = np.zeros(case.scan.shape.seen_size[::-1], np.uint8)
        for label, mask in case.masks().items():
            labels[mask] = cases.classes.index(label) + 1
        Image.fromarray(labels).save(made(dataset / "labelsTr" / f"{name}.png"))
    write_inputs(cases, folder, "_0000.png")
    settings = {
        "channel_names": {"0": "grey"},
        "labels": {name: number for number, name in enumerate(["background", *cases.classes])},
        "numTraining": sum(map(len, splits.values())),
        "file_ending": ".png",
    }
    (dataset / "dataset.json").write_text(json.dumps(settings))
    (folder / "splits.json").write_text(json.dumps([{s: list(of) for s, of in splits.items()}]))


def write_volumes(cases, folder):
    for split in ("train", "val", "test"):
        for name, case in cases.pooled(split).items():
            scan, reference = case.read()
            inputs = {"cbct": scan.hu, "mask": reference.mask.astype(np.uint8)}
            if split != "test":
                save_volumes(inputs | {"ct": reference.hu}, scan.spacing, folder / split / name)
            if split != "train":
                save_volumes(inputs, scan.spacing, folder / "scored" / name)
                save_volumes(inputs, scan.spacing, folder / "timed" / name)


def save_volumes(volumes, spacing, folder):
    for kind, voxels in volumes.items():
        image = sitk.GetImageFromArray(voxels)
        image.SetSpacing(spacing[::-1])
        sitk.WriteImage(image, made(folder / f"{kind}.mha"))
