"""Make the sites of fetal-brain.toml from Trans-ventricular.zip of Zenodo's record 8265464.

python -m benchmarks.data.fetal_brain DOWNLOAD

DOWNLOAD is that archive, unpacked. Leave the archives within it packed, as they hold masks that are
named like the scans.
"""

import re
from pathlib import Path
from zipfile import ZipFile

from benchmarks.data.common import grey, listed_sites, main, save, write_rows, write_text

# The source's class 0 is the whole brain, which is left out.
CLASSES = ["cavum septi pellucidi", "lateral ventricle"]
LONGEST_SIDE = 576


def boxes_by_scan(archive):
    with ZipFile(archive) as labels:
        names = [name for name in labels.namelist() if Path(name).match("Patient*.txt")]
        texts = {Path(name).stem: labels.read(name).decode() for name in names}
    return {
        scan: [f"{int(n) - 1} {box}" for n, box in re.findall(r"(?m)^([12]) (.*\S)", text)]
        for scan, text in texts.items()
    }


def prepare(download, out, sites=None):
    boxes = boxes_by_scan(download.matching("Trans-ventricular-YOLO*.zip"))
    for site, names in (sites or listed_sites("fetal-brain")).items():
        rows = []
        for name in names:
            image = grey(download[f"{name}.png"], LONGEST_SIDE)
            patient = int(re.match(r"Patient(\d+)", name)[1])
            file = save(image, out / site, f"images/{name}.jpg")
            rows.append({"image": file, "patient_id": patient})
            write_text(out / site / "labels" / f"{name}.txt", boxes[name])
        write_rows(out / site, rows)
        write_text(out / site / "classes.txt", CLASSES)


if __name__ == "__main__":
    main("fetal-brain", __doc__, prepare)
