"""Make the sites of callosum.toml from mid-sagittal slices of ABIDE and their masks.

python -m benchmarks.data.callosum DOWNLOAD

DOWNLOAD is the folder Original of the repository that benchmarks/README.md names.
"""

import numpy as np
from PIL import Image

from benchmarks.data.common import grey, listed_sites, main, save, write_rows, write_text

# The files state no pixel size. This one gives the callosum its usual length.
PIXEL_MM = 0.5
SIZE, CALLOSUM_AT = np.array([448, 352]), np.array([212, 173])


def upright_view(mask):
    """Return the quarter turns that make this mask an arch, and the box to crop after them."""

    def arching(turns):
        rows, columns = np.nonzero(np.rot90(mask, turns))
        return np.cov(rows, (columns - columns.mean()) ** 2)[0, 1]

    turns = max(range(4), key=arching)
    corner = (np.argwhere(np.rot90(mask, turns)).mean(0)[::-1] - CALLOSUM_AT).round()
    return turns, (*corner, *(corner + SIZE))


def prepare(download, out, sites=None):
    sites = sites or listed_sites("callosum")

    def read(subject, kind):
        return np.asarray(grey(download.matching(f"*_{subject}_abide_{kind}.nii-slice000.jpg")))

    # One view for all, from the mean mask: a crop around each one's own would give its place away.
    subjects = [subject for listed in sites.values() for subject in listed]
    turns, box = upright_view(sum(read(s, "cc") > 127 for s in subjects) > len(subjects) / 4)

    def viewed(pixels):
        return Image.fromarray(np.rot90(pixels, turns)).crop(box)

    for site, listed in sites.items():
        rows = []
        for subject in listed:
            file = save(viewed(read(subject, "msp")), out / site, f"images/{site}-{subject}.jpg")
            save(viewed(read(subject, "cc") > 127), out / site, f"masks/{site}-{subject}.png")
            rows.append({"image": file, "patient_id": subject, "pixel_mm": PIXEL_MM})
        write_rows(out / site, rows)
        write_text(out / site / "classes.txt", ["corpus callosum"])


if __name__ == "__main__":
    main("callosum", __doc__, prepare)
