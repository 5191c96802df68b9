"""Does the default recipe's uncertainty do anything?

    python -m benchmarks.scores.classify_uncertainty chest.toml --out DIR

It sets aside the most uncertain validation cases, and it degrades one site's images.
"""

import argparse
import json
import logging
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from sklearn.metrics import roc_auc_score

import wardround
from wardround.core.progress import Progress
from wardround.core.study.reading import read_study
from wardround.imaging.tables import write_table
from wardround.tasks.classify.data import read_site

DEGRADED_SITE = "site-08"  # the largest


def validation_cases(study, folder):
    """Gather all sites' validation cases, with their reports. Returns their labels."""
    folder.mkdir(exist_ok=True)
    rows, values = [], []
    for name in study.training_sites:
        site = study.sites[name].model_copy(update={"reports": True})
        data = read_site(study.options, site, Progress())
        for index in data.indices("val"):
            case = data.cases[index]
            shutil.copyfile(case.scan.path, folder / case.scan.path.name)
            rows.append({"image": case.scan.path.name, "report": case.report})
            values.append(data.values_of(study.options.labels)[index])
    write_table(folder / "cases.csv", ["image", "report"], rows)
    return np.array(values)


def set_aside(study, model, out):
    true = validation_cases(study, out / "validation")
    print(f"Brier score of {len(true)} validation cases, keeping the surest 100, 80, 60 and 40%")
    for reports, signals in (
        (True, ["uncertainty"]),
        (False, ["uncertainty", "imputation_variance"]),
    ):
        rows = wardround.predict(model, out / "validation", out / "found", reports=reports).results
        found = np.array([[row[label] for label in study.options.labels] for row in rows])
        for signal in signals:
            errors = ((found - true) ** 2).mean(1)[np.argsort([row[signal] for row in rows])]
            kept = [errors[: round(share * len(rows))].mean() for share in (1, 0.8, 0.6, 0.4)]
            print(f"  reports={reports}, by {signal}: {np.round(kept, 3)}")
        print(f"  reports={reports}: AUC {roc_auc_score(true, found):.3f}")


def degrade(source, folder):
    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source / "cases.csv", folder / "cases.csv")
    for file in sorted((source / "images").iterdir()):
        blurred = np.asarray(Image.open(file).convert("L").filter(ImageFilter.GaussianBlur(4)))
        noisy = (blurred + rng.normal(0, 40, blurred.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(folder / "images" / file.name, quality=92)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    logging.getLogger("wardround").setLevel(logging.ERROR)
    study, degraded = read_study(given.study), given.out.resolve() / "degraded"
    degrade(study.sites[DEGRADED_SITE].data, degraded)
    for images, change in (("sound", {}), ("degraded", {f"sites.{DEGRADED_SITE}.data": degraded})):
        for weighting in ("cases", "equal-confidence", "uncertainty"):
            settings = change | {"federation.weighting": weighting}
            folder = given.out / f"{images} {weighting}"
            run = wardround.train(
                given.study, folder, overrides=settings, cache=given.out / "cache"
            )
            last = json.loads((folder / "rounds.jsonl").read_text().splitlines()[-1])
            site, external = last["sites"][DEGRADED_SITE], run.metrics["sites"]["external"]
            print(
                f"{images}, by {weighting}: uncertainty {site['uncertainty']:.2f}, weight "
                f"{site['weight']:.3f}, AUC {external['auc']:.3f} with reports and "
                f"{external['auc_image_only']:.3f} without"
            )
    set_aside(study, given.out / "sound uncertainty/model", given.out)
