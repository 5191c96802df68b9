"""Find the scans that `predict` was given, and the pixel sizes that a table states for them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from wardround.core.errors import InputError, Remarks, raise_problems
from wardround.core.files import read_start
from wardround.imaging.formats.recording import Recording
from wardround.imaging.images import Files, archive_hint, list_files
from wardround.imaging.labels.mask_files import find_scans_and_masks
from wardround.imaging.tables import Table, read_table
from wardround.imaging.tables.cases_table import IMAGE_COLUMNS, find_cases_table, rows_by_image
from wardround.imaging.tables.pixel_sizes import StatedSize, size_columns, stated_sizes


class Inputs(Files):
    def __init__(self, folder: Path, names: Iterable[str], sizes: Mapping[str, StatedSize]) -> None:
        super().__init__(folder, names)
        self._sizes = sizes

    def calibrated(self, name: str, recording: Recording) -> Recording:
        """Give a recording the table's pixel size. Raise InputError if it has another one."""
        if size := self._sizes.get(name):
            return replace(
                recording, spacing=size.reconciled(recording.spacing, name, recording.stretch)
            )
        return recording

    def reads(self) -> dict[str, list[Path | str]]:
        """Return what each input's results depend on, for a `Footprint`."""
        reads: dict[str, list[Path | str]] = {name: [path] for name, path in self.items()}
        for name, size in self._sizes.items():
            reads[name].append(str(size.spacing))
        return reads


def find_inputs(source: Path, remarks: Remarks) -> Inputs:
    """List a file, or a folder's scans without their masks. A faulty table raises InputError."""
    if source.is_dir():
        scans, masks, segmentations = find_scans_and_masks(list_files(source), remarks)
        remarks.count(
            [*(mask.name for mask in masks), *segmentations], "Masks, which are no inputs"
        )
    elif archive_hint([source.name]):
        raise InputError(f"{source} is an archive. Unpack it, and give its folder.")
    else:
        scans = Files(source.parent, [source.name])
    return Inputs(scans.folder, scans, _sizes_of(scans, remarks))


def _sizes_of(inputs: Files, remarks: Remarks) -> dict[str, StatedSize]:
    folder, found = Path(os.path.abspath(inputs.folder)), Remarks()  # noqa: PTH100 (keeps links)
    table = _nearest_table(folder, found)
    sizes = {}
    if table and size_columns(table.columns, table.path, found):
        # Match the rows with all scans there, so that none gets the row of a namesake.
        scans, *_ = find_scans_and_masks(list_files(table.path.parent), Remarks())
        absent: list[str] = []
        rows, faults = rows_by_image(table, scans, absent)
        found.problems += faults
        found.count(absent, f"Rows of {table.path.name} that name no file, and are passed over")
        prefix = folder.relative_to(table.path.parent)
        listed = {name: row for name in inputs if (row := rows.get((prefix / name).as_posix()))}
        sizes = stated_sizes(listed, found)
        raise_problems(found.problems)
    remarks.notes += found.notes
    return sizes


def _nearest_table(folder: Path, remarks: Remarks) -> Table | None:
    """Read the table in the folder or, from within a site's `images`, the one of that site."""
    places = [folder, *folder.parents]
    inside = next((n for n, place in enumerate(places) if place.name.casefold() == "images"), -1)
    for place in places[: inside + 2]:
        files = {path.name: path for path in place.glob("cases.*", case_sensitive=False)}
        try:
            if path := find_cases_table(files):
                return read_table(path, IMAGE_COLUMNS, remarks.problems)
        except InputError as error:
            # A table that was not made for pixel sizes must not stop the prediction.
            starts = (read_start(path, 4096).replace(b"\0", b"") for path in files.values())
            if any(b"pixel" in start.lower() for start in starts):
                raise
            remarks.notes.append(f"No pixel sizes are read from the table. {error}")
            break
    return None
