"""Copy a site with one mistake in it. Scans are linked and not copied."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import yaml
from PIL import Image, ImageOps

from wardround.imaging.tables import write_table

_NOT_LABELS = {"image", "patient_id", "report", "openi_uid", "split", "case"}


def planted(site: Path, out: Path, change) -> Path:
    if not out.exists():
        shutil.copytree(site.resolve(), out, copy_function=os.symlink)
        for folder in (out, *(path for path in out.rglob("*") if path.is_dir())):
            folder.chmod(0o700)
        change(out)
    return out


def table(change):
    """`change` is given the labels, a row for each case, and returns new ones."""

    def edit(site):
        with (site / "cases.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        names = [name for name in rows[0] if name not in _NOT_LABELS]
        values = change(np.array([[int(row[name]) for name in names] for row in rows]))
        rows = [
            row | dict(zip(names, new, strict=True)) for row, new in zip(rows, values, strict=True)
        ]
        write_table(site / "cases.csv", list(rows[0]), rows)

    return edit


def rows(choose):
    """Keep the rows for which `choose(rows)` gives an index."""

    def edit(site):
        with (site / "cases.csv").open(encoding="utf-8") as file:
            found = list(csv.DictReader(file))
        write_table(site / "cases.csv", list(found[0]), choose(found))

    return edit


def boxes(change):
    """`change` is given an image's YOLO rows: class, x, y, width and height."""

    def edit(site):
        for file in site.glob("labels/**/*.txt"):
            table = change(np.array(file.read_text().split(), float).reshape(-1, 5))
            file.unlink()
            np.savetxt(file, table, ["%d"] + ["%.6f"] * 4)

    return edit


def pictures(change):
    def edit(site):
        for file in [path for path in site.glob("images/**/*") if path.is_file()]:
            picture = change(Image.open(file).convert("L"))
            file.unlink()
            picture.save(file)

    return edit


def pairs(change):
    """`change` is given the voxels of a CBCT and of its CT, and returns new ones."""

    def edit(site):
        for case in (path.parent for path in site.glob("*/ct.mha")):
            files = [case / "cbct.mha", case / "ct.mha"]
            images = [sitk.ReadImage(file) for file in files]
            changed = change(*map(sitk.GetArrayFromImage, images))
            for file, image, voxels in zip(files, images, changed, strict=True):
                new = sitk.GetImageFromArray(np.ascontiguousarray(voxels, np.int16))
                new.CopyInformation(image)
                file.unlink()
                sitk.WriteImage(new, file)

    return edit


def both(first, second):
    return lambda site: (first(site), second(site))


def _mislaid_label_files(site):
    for folder in {file.parent for file in site.glob("labels/**/*.txt")}:
        files = sorted(folder.glob("*.txt"))
        for file, text in zip(
            files, np.random.default_rng(0).permutation([f.read_text() for f in files]), strict=True
        ):
            file.unlink()
            file.write_text(text)


def _reversed_class_names(site):
    file = site / "data.yaml"
    settings = yaml.safe_load(file.read_text())
    names = settings["names"]
    file.unlink()
    file.write_text(
        yaml.safe_dump(settings | {"names": [names[n] for n in range(len(names))][::-1]})
    )


def _thinned(rows):
    """Keep every case with a finding and a fifth of the others."""
    return [row for n, row in enumerate(rows) if row["No Finding"] == "0" or n % 5 == 0]


def _tenth_of_images(site):
    for number, file in enumerate(sorted(p for p in site.glob("images/**/*") if p.is_file())):
        if number % 10:
            file.unlink()
            (site / "labels" / file.relative_to(site / "images")).with_suffix(".txt").unlink(
                missing_ok=True
            )


def _corner_for_centre(table):
    return np.c_[table[:, 0], table[:, 1:3] - table[:, 3:] / 2, table[:, 3:]]


def _other_scanner(picture):
    dark = (np.array(picture) / 255) ** 1.8 * 200
    noisy = dark + np.random.default_rng(0).normal(0, 8, dark.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def _shaded(cbct, ct):
    gain = np.linspace(0.8, 1.1, cbct.shape[2])
    return (cbct + 1000) * gain - 1000 + np.random.default_rng(0).normal(0, 40, cbct.shape), ct


FLIPPED = table(lambda values: 1 - values)
#: By task, mistakes that must be caught.
FAULTS = {
    "classify": {
        "labels flipped": FLIPPED,
        "findings flipped": table(lambda v: np.c_[np.zeros(len(v), int), 1 - v[:, 1:]]),
        "columns shifted by one": table(lambda values: np.roll(values, 1, 1)),
        "findings shifted by one": table(lambda v: np.c_[v[:, 0], np.roll(v[:, 1:], 1, 1)]),
        "rows in another order": table(np.random.default_rng(0).permutation),
        "five flipped cases": both(FLIPPED, rows(lambda found: found[:: len(found) // 5][:5])),
        "images inverted": pictures(ImageOps.invert),
    },
    "detect": {
        "classes in reverse order": _reversed_class_names,
        "two classes swapped": boxes(
            lambda t: np.c_[np.where(t[:, 0] < 2, 1 - t[:, 0], t[:, 0]), t[:, 1:]]
        ),
        "corner given as centre": boxes(_corner_for_centre),
        "y counted from below": boxes(lambda t: t * [1, 1, -1, 1, 1] + [0, 0, 1, 0, 0]),
        "half the size": boxes(lambda table: table * [1, 1, 1, 0.5, 0.5]),
        "other images' boxes": _mislaid_label_files,
    },
    "synthesize": {
        "CBCT and CT swapped": pairs(lambda cbct, ct: (ct, cbct)),
        "the CBCT given as CT": pairs(lambda cbct, ct: (cbct, cbct)),
        "CT 150 HU too high": pairs(lambda cbct, ct: (cbct, ct + 150)),
    },
}
#: By task, sites that are only unusual, and must stay.
UNUSUAL = {
    "classify": {
        "another scanner": pictures(_other_scanner),
        "a tenth of the cases": rows(lambda found: found[::10]),
        "few normal cases": rows(_thinned),
        "a finding never seen": table(lambda values: values * (np.arange(values.shape[1]) != 2)),
    },
    "detect": {
        "another scanner": pictures(_other_scanner),
        "a tenth of the cases": _tenth_of_images,
        "a class missing": boxes(lambda table: table[table[:, 0] != 0]),
    },
    "synthesize": {"another scanner": pairs(_shaded)},
}
