"""Make the sites of head-circumference.toml from HC18.

python -m benchmarks.data.head_circumference DOWNLOAD

DOWNLOAD holds training_set, unpacked, and training_set_pixel_size_and_HC.csv. Leave test_set out:
it has no outlines, and its files have the same names.
"""

import numpy as np
from PIL import Image

from benchmarks.data.common import grey, listed_sites, main, read_rows, save, write_rows, write_text

LONGEST_SIDE = 512


def filled(outline, size):
    """Fill the ellipse through the middle of the drawn line, even if the line leaves the frame."""
    rows, columns = np.nonzero(np.asarray(outline) > 127)

    def terms(x, y):
        x, y = x - columns.mean(), y - rows.mean()
        return np.stack([x * x, x * y, y * y, x, y], -1)

    # On an ellipse, a weighted sum of these terms is 1. Inside it, the sum is less.
    weights = np.linalg.lstsq(terms(columns, rows), np.ones(len(rows)))[0]
    y, x = np.indices(size[::-1]) + 0.5
    grid = terms(x * outline.width / size[0] - 0.5, y * outline.height / size[1] - 0.5)
    return Image.fromarray(grid @ weights < 1)


def prepare(download, out, sites=None):
    table = {r["filename"]: r for r in read_rows(download["training_set_pixel_size_and_HC.csv"])}
    for site, names in (sites or listed_sites("head-circumference")).items():
        rows = []
        for name in names:
            image, stated = grey(download[f"{name}.png"], LONGEST_SIDE), table[f"{name}.png"]
            outline = grey(download[f"{name}_Annotation.png"])
            save(filled(outline, image.size), out / site, f"masks/{name}.png")
            pixel_mm = float(stated["pixel size(mm)"]) * outline.width / image.width
            rows.append(
                {
                    "image": save(image, out / site, f"images/{name}.jpg"),
                    "patient_id": name.split("_")[0],
                    "pixel_mm": round(pixel_mm, 6),
                    "reference_circumference_mm": stated["head circumference (mm)"],
                }
            )
        write_rows(out / site, rows)
        write_text(out / site / "classes.txt", ["head"])


if __name__ == "__main__":
    main("head-circumference", __doc__, prepare)
