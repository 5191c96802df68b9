"""Find, check and split a site's images in one call, for a task that reads its own labels."""

from wardround.core.cache import Cache
from wardround.core.errors import Remarks
from wardround.core.progress import Progress
from wardround.core.study import Site
from wardround.imaging.images import find_scans, list_files
from wardround.imaging.patients import place_scans
from wardround.imaging.scans import Case, check_scans, without_copies
from wardround.imaging.tables.cases_table import row_of_each


def read_images(site: Site, folder: str, remarks: Remarks, progress: Progress) -> list[Case]:
    """Return a case per frame in the folder. The site's cases.csv gives patients and splits."""
    images = find_scans(list_files(site.data / folder), remarks)
    rows = row_of_each(list_files(site.data), images, (), remarks.problems)
    if rows:
        remarks.count([n for n in images if n not in rows], "Images that the table does not list")
    with Cache() as thumbnails:
        scans = check_scans(images, thumbnails, remarks, progress, skip_damaged=site.skip_damaged)
        patients, splits = place_scans(scans, thumbnails, site, rows, {}, remarks)
    cases = [
        Case(scan, frame, patient, split)
        for scan, patient, split in zip(scans, patients, splits, strict=True)
        for frame in range(scan.shape.frames)
    ]
    return without_copies(cases, remarks)
