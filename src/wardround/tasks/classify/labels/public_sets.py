"""Read CheXpert, NIH, PadChest and Open-i as they are downloaded, each into a table of cases."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wardround.core.cases.splits import split_of
from wardround.core.errors import InputError, Remarks
from wardround.core.files import read_start, read_text, read_xml
from wardround.imaging.images import Files
from wardround.imaging.label_names import plain_name
from wardround.imaging.split_folders import split_in_path
from wardround.imaging.tables import TABLE_SUFFIXES, Row, Table, open_table, places_of
from wardround.imaging.tables.cases_table import IMAGE_COLUMNS, rounded_ids
from wardround.imaging.tables.headers import column_name
from wardround.tasks.classify.labels import vocabularies
from wardround.tasks.classify.labels.vocabularies import CHEXPERT_FINDINGS, NIH_FINDINGS, Vocabulary

_FIXED_COLUMNS = ["image", "patient_id", "split", "report"]
_FRONTAL = {"frontal", "pa", "ap", "ap_horizontal", ""}


@dataclass(frozen=True)
class PublicSet:
    name: str
    #: The cases, with a column for each label.
    table: Table
    #: The images, as the table names them, that are known not to be frontal views.
    side_views: set[str]


@dataclass(frozen=True)
class _Entry:
    path: Path
    line: int
    image: str
    patient: str
    #: What was found, in the set's own terms. None if the image has no labels.
    terms: set[str] | None = None
    #: In place of `terms`: a cell for each label, by the label's plain name.
    cells: dict[str, str] | None = None
    report: str = ""
    split: str = ""
    view: str = ""


@dataclass(frozen=True)
class _Format:
    name: str
    #: The columns by which its tables are recognised.
    columns: set[str]
    entries: Callable[[Sequence[Path], Files, Remarks], Iterator[_Entry]]
    vocabulary: Vocabulary
    #: The labels to use if the study names none.
    findings: Sequence[str] = CHEXPERT_FINDINGS


def read_public_set(
    files: Files,
    table: Path | None,
    labels: Sequence[str] | None,
    remarks: Remarks,
    *,
    keep_splits: bool = True,
) -> PublicSet | None:
    """Read the public set in `table`, or else in the folder. Return None if there is none."""
    found = _find_sources(files, table)
    if len(found) > 1:
        raise InputError(f"{files.folder} holds {' and '.join(found)}. Make a site of each.")
    if not found:
        return None
    name, sources = found.popitem()
    form = _FORMATS[name]
    entries = form.entries(sources, files, remarks)
    if not keep_splits:
        entries = (replace(e, split=split_of(e.patient.casefold())) for e in entries)
    return _to_table(form, entries, sources[0], labels, remarks)


def _find_sources(files: Files, table: Path | None) -> dict[str, list[Path]]:
    near_top = (name for name in files if name.count("/") < 2)
    tables = [files[name] for name in near_top if name.lower().endswith(TABLE_SUFFIXES)]
    found: dict[str, list[Path]] = {}
    for path in [table] if table else tables:
        try:
            columns = set(map(column_name, open_table(path, _KEY_COLUMNS)[0]))
        except InputError:  # another program's file, or one that the caller reports as faulty
            continue
        for form in _FORMATS.values():
            if form.columns and form.columns <= columns and columns.isdisjoint(IMAGE_COLUMNS):
                found.setdefault(form.name, []).append(path)
    if table is None:
        reports = (files[name] for name in files if name.lower().endswith(".xml"))
        if reports_of_open_i := [p for p in reports if b"<eCitation" in read_start(p, 512)]:
            found["Open-i"] = reports_of_open_i
    return found


def _to_table(
    form: _Format,
    entries: Iterable[_Entry],
    source: Path,
    wanted: Sequence[str] | None,
    remarks: Remarks,
) -> PublicSet:
    """Build the table. A label is looked up in the vocabulary, then in the set's own terms."""
    labels = list(wanted or form.findings)
    vocabulary = {plain_name(name): terms for name, terms in form.vocabulary.items()}
    keys = [plain_name(label) for label in labels]
    meanings = [_terms(vocabulary.get(key, key).split("|")) for key in keys]
    columns, known = places_of(_FIXED_COLUMNS + keys), set(vocabulary)
    rows, side_views = [], set()
    for entry in entries:
        known.update(entry.cells or entry.terms or ())
        if entry.cells is not None:
            cells = [entry.cells.get(key, "") for key in keys]
        elif entry.terms is None:
            cells = [""] * len(keys)
        else:
            cells = ["0" if entry.terms.isdisjoint(terms) else "1" for terms in meanings]
        fixed = (entry.image, sys.intern(entry.patient), entry.split, entry.report)
        rows.append(Row(entry.path, entry.line, columns, (*fixed, *cells)))
        if entry.view.casefold() not in _FRONTAL:
            side_views.add(entry.image)
    remarks.problems += rounded_ids(rows)
    # A label that the set does not have gets no column, so it is unknown rather than absent.
    headings = _FIXED_COLUMNS + [label for label in labels if plain_name(label) in known]
    table = Table(source, headings, list(map(plain_name, headings)), rows)
    return PublicSet(form.name, table, side_views)


def _terms(written: Iterable[str]) -> set[str]:
    return set(map(plain_name, written)) - {""}


def _rows(paths: Sequence[Path], remarks: Remarks) -> Iterator[Row]:
    for path in paths:
        yield from open_table(path, _KEY_COLUMNS, remarks.problems)[1]


def _single_version(paths: Sequence[Path]) -> Sequence[Path]:
    """Refuse several versions of a table, as their labels differ. A .gz copy does not count."""
    unpacked = [p for p in paths if not (p.suffix == ".gz" and p.with_suffix("") in paths)]
    if len(unpacked) > 1:
        raise InputError(f"{unpacked[0]} and {unpacked[1]} list the same images. Keep one.")
    return unpacked


def _chexpert(paths: Sequence[Path], files: Files, remarks: Remarks) -> Iterator[_Entry]:
    # Later downloads add the labels of other labellers, as train_cheXbert.csv and the like.
    official = [path for path in paths if path.stem.lower() in ("train", "valid")]
    chosen = official or _single_version(paths)
    remarks.count([p.name for p in paths if p not in chosen], "Tables that are not read")
    for row in _rows(chosen, remarks):
        image, view = row.get("path"), row.get("frontal/lateral")
        if not (named := re.search(r"patient\d+", image, re.IGNORECASE)):
            remarks.problems.append(
                f"{row.where}: '{image}' has no folder such as patient00001, which says whose it "
                "is. Keep the paths as they were downloaded."
            )
            continue
        # With only one table, the folder's name says nothing about the split.
        split = (len(chosen) > 1 and split_in_path(image)) or split_of(named[0].casefold())
        yield _Entry(row.path, row.line, image, named[0], cells=row.cells, split=split, view=view)


def _nih(paths: Sequence[Path], files: Files, remarks: Remarks) -> Iterator[_Entry]:
    lists = [name for name in files if name.rpartition("/")[2] == "test_list.txt"]
    tested = {image for name in lists for image in read_text(files[name]).split()}
    for row in _rows(_single_version(paths), remarks):
        image, patient, split = row.get("image_index"), row.get("patient_id"), ""
        if tested:
            split = "test" if image in tested else "val" if split_of(patient) == "val" else "train"
        terms = _terms(row.get("finding_labels").split("|")) or None
        yield _Entry(row.path, row.line, image, patient, terms, split=split)


def _padchest(paths: Sequence[Path], files: Files, remarks: Remarks) -> Iterator[_Entry]:
    for row in _rows(_single_version(paths), remarks):
        written = row.get("labels")
        if not re.fullmatch(r"\[.*\]|nan|null|none|", written, re.IGNORECASE):
            remarks.problems.append(
                f"{row.where}: Labels is '{written}'. Write a list such as ['normal'], or nothing."
            )
        # "Unchanged" only points to an earlier report, and "exclude" marks an unusable one.
        terms = _terms(term for _, term in re.findall(r"""(['"])(.*?)\1""", written))
        usable = terms if terms - {"unchanged", "exclude"} else None
        image, patient = row.get("imageid"), row.get("patient_id")
        report, view = row.get("report"), row.get("projection")
        yield _Entry(row.path, row.line, image, patient, usable, report=report, view=view)


def _open_i(paths: Sequence[Path], files: Files, remarks: Remarks) -> Iterator[_Entry]:
    """The set has one report for each patient, and does not say which image is the lateral one."""
    for path in paths:
        with remarks.problems.gathered():
            root = read_xml(path)
            sections = {s.get("Label", "").upper(): s.text for s in root.iter("AbstractText")}
            texts = (sections.get(name) or "" for name in ("FINDINGS", "IMPRESSION"))
            terms: set[str] = set()
            for major in root.iterfind(".//MeSH/major"):
                heading, *qualifiers = (part.strip() for part in (major.text or "").split("/"))
                terms |= _terms([heading, *(f"{heading}/{word}" for word in qualifiers)])
            report = _Entry(path, 1, "", path.stem, terms - {"no_indexing"} or None)
            report = replace(report, report=" ".join(" ".join(texts).split()))
            for image in root.iter("parentImage"):
                yield replace(report, image=image.get("id", ""))


_FORMATS = {
    form.name: form
    for form in (
        _Format("CheXpert", {"path", "frontal/lateral"}, _chexpert, {}),
        _Format("NIH", {"image_index", "finding_labels"}, _nih, vocabularies.NIH, NIH_FINDINGS),
        _Format("PadChest", {"imageid", "labels"}, _padchest, vocabularies.PADCHEST),
        _Format("Open-i", set(), _open_i, vocabularies.OPEN_I),
    )
}
_KEY_COLUMNS = ("path", "image_index", "imageid")
