"""The table that lists a folder's cases: the site's own, or that of a public data set."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from wardround.core.cases.patient_ids import real_id
from wardround.core.errors import InputError, Remarks, some_of
from wardround.imaging.images import Files
from wardround.imaging.tables import Row, Table
from wardround.imaging.tables.cases_table import (
    find_cases_table,
    image_cell,
    read_cases_table,
    rows_by_image,
)
from wardround.tasks.classify.labels.columns import (
    BLANKS,
    label_columns,
    label_values,
    refuse_ticks_only,
)
from wardround.tasks.classify.labels.partition import in_part
from wardround.tasks.classify.labels.public_sets import read_public_set
from wardround.tasks.classify.options import ClassifyOptions, ClassifySite

_LIKE_REPORT = re.compile(r"reports|(radiology_)?report_?text|text|findings|impression|notes?")


@dataclass(frozen=True)
class Listing:
    #: The table's rows, by the name of their image.
    rows: dict[str, Row]
    labels: list[str]
    #: A row for each of `rows`, and a column for each label.
    values: NDArray[np.int8]

    def only(self, kept: Sequence[bool]) -> Listing:
        rows = dict(compress(self.rows.items(), kept))
        return Listing(rows, self.labels, self.values[np.array(kept, bool)])


def read_listing(
    files: Files, images: Files, options: ClassifyOptions, site: ClassifySite, remarks: Remarks
) -> Listing:
    # Each part needs a test split of its own, and CheXpert comes with none.
    public = read_public_set(
        files, find_cases_table(files), options.labels, remarks, keep_splits=not site.part
    )
    table = public.table if public else read_cases_table(files, remarks.problems)
    if table is None or not table.rows:
        raise InputError(
            f"{site.data} needs a cases.csv or cases.xlsx with a row for each image, the column "
            "image, and a column for each label. The columns patient_id and report are optional."
        )
    if public:
        remarks.notes.append(f"Read as {public.name}.")
    if public and public.name == "CheXpert" and options.blank is None:
        # In CheXpert, a blank is a finding that the report did not mention.
        options = options.model_copy(update={"blank": "negative"})
    if site.reports and options.reads_reports:
        remarks.notes += notes_on_reports(table)
    rows = listed_rows(table, images, remarks, public=bool(public))
    unlisted = [name for name in images if name not in rows]
    remarks.count(unlisted, "Images that have no row, and are left out")
    if "frame" in table.columns and any(row.get("frame") not in ("", "0") for row in table.rows):
        remarks.problems.append(
            f"{table.path}: a row labels all frames of a clip, so the column 'frame' cannot be "
            "heeded. Remove it, or save those frames as images."
        )
    labels: list[str] = []
    with remarks.problems.gathered():
        labels = label_columns(table, options, remarks)
        refuse_ticks_only(table, labels, options)
    listing = Listing(rows, labels, label_values(rows.values(), labels, options, remarks))
    if public and site.views == "frontal":
        side_views = {name for name, row in rows.items() if image_cell(row) in public.side_views}
        remarks.count(
            sorted(side_views), 'Views that are not frontal, left out unless views = "all"'
        )
        listing = listing.only([name not in side_views for name in rows])
    if site.part:
        patients = [real_id(row.get("patient_id")).casefold() for row in listing.rows.values()]
        if not all(patients):
            raise InputError(f"{table.path}: `part` needs a patient_id in every row.")
        listing = listing.only(in_part(site.part, patients, labels, listing.values == 1))
    return listing


def listed_rows(table: Table, images: Files, remarks: Remarks, *, public: bool) -> dict[str, Row]:
    """Return the rows by image name. A public set, which has many archives, may be incomplete."""
    absent: list[str] = []
    rows, problems = rows_by_image(table, images, absent if public else None)
    remarks.problems += problems
    if absent and not rows:
        raise InputError(
            f"{images.folder} has none of the images that {table.path.name} lists, such as "
            f"{some_of(absent)}. Unpack them there."
        )
    remarks.count(absent, "Listed images that are not in the folder, and are left out")
    return rows


def report_of(row: Row) -> str:
    text = row.get("report")
    return "" if text.casefold() in BLANKS or not re.search(r"\w", text) else text


def notes_on_reports(table: Table) -> list[str]:
    return [
        f"The column '{column}' is not read. If it holds reports, name it report."
        for column in filter(_LIKE_REPORT.fullmatch, table.columns)
        if "report" not in table.columns
    ]
