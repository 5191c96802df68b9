"""Make the sites of ultrasound.toml from the Dataset for Fetus Framework.

python -m benchmarks.data.ultrasound DOWNLOAD

DOWNLOAD holds ObjectDetection.xlsx, and the folders of scans that are named like 6.png.
"""

from collections import defaultdict

import openpyxl
from PIL import Image

from benchmarks.data.common import grey, listed_sites, main, save, write_text

#: The workbook's name of each structure, and ours.
CLASSES = {
    "thalami": "thalami",
    "midbrain": "midbrain",
    "palate": "palate",
    "IT": "fourth_ventricle",
    "CM": "cisterna_magna",
    "NT": "nuchal_translucency",
    "nasal tip": "nasal_tip",
    "nasal skin": "nasal_skin",
    "nasal bone": "nasal_bone",
}
LONGEST_SIDE = 448


def rows_by_file(workbook):
    header, *cells = openpyxl.load_workbook(workbook).active.values
    rows = defaultdict(list)
    for values in cells:
        row = dict(zip(header, values, strict=True))
        rows[str(row["fname"]).strip()].append(row)
    return rows


def yolo_line(row, width, height):
    """The workbook counts `w` from the left and `h` from the top, in pixels."""
    x0, x1 = max(row["w_min"] / width, 0), min(row["w_max"] / width, 1)
    y0, y1 = max(row["h_min"] / height, 0), min(row["h_max"] / height, 1)
    label = list(CLASSES).index(row["structure"].strip())
    return f"{label} {(x0 + x1) / 2:.6f} {(y0 + y1) / 2:.6f} {x1 - x0:.6f} {y1 - y0:.6f}"


def prepare(download, out, sites=None):
    rows = rows_by_file(download["ObjectDetection.xlsx"])
    for site, numbers in (sites or listed_sites("ultrasound")).items():
        for number in numbers:
            file, name = download[f"{number}.png"], f"ff_{int(number):04}"
            if file.name not in rows:
                raise SystemExit(f"ObjectDetection.xlsx has no boxes for {file}.")
            with Image.open(file) as original:
                lines = [yolo_line(row, *original.size) for row in rows[file.name]]
            write_text(out / site / "labels" / f"{name}.txt", lines)
            save(grey(file, LONGEST_SIDE), out / site, f"images/{name}.jpg")
        write_text(out / site / "classes.txt", CLASSES.values())


if __name__ == "__main__":
    main("ultrasound", __doc__, prepare)
