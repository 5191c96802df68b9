"""Find cases in a folder: each has a `cbct`, and may have a `ct` and a `mask`."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from pydicom import uid

from wardround.core.errors import InputError, Problems, some_of
from wardround.core.seeds import digest
from wardround.imaging.dicom.reading import sop_class_of
from wardround.imaging.images import is_dicom, list_files
from wardround.imaging.volumes.files import labels_stem, volume_stem
from wardround.imaging.volumes.series import Series, find_series, slices_in
from wardround.imaging.volumes.slice_headers import file_of, reading_dicom

#: The names of `predict`'s outputs, which are never mistaken for inputs.
SYNTHETIC, UNCERTAINTY, FROM_CT = _OUTPUTS = "sct", "uncertainty", "sct-from-ct"
EXPECTED = "Expected CASE/cbct.mha (or .nii.gz, .nrrd), or a DICOM series in CASE/cbct/."

_ROLES = ("cbct", "ct", "mask")
_ANOTHER_SCAN = re.compile(r"(?!.*(mask|label|seg)).*cbct", re.IGNORECASE)
# SynthRAD's names are task, region, centre and number: 2HNA001 in 2025, 2BA001 in 2023.
_SYNTHRAD_NAME = re.compile(r"\d[A-Z]{1,2}([A-Z])\d{3}", re.IGNORECASE)


@dataclass(frozen=True)
class CaseFiles:
    name: str
    #: The case's path relative to the folder that was searched.
    place: str
    cbct: Path
    ct: Path | None = None
    mask: Path | None = None
    #: The files of the scan's series, if its folder holds several.
    slices: tuple[Path, ...] = ()
    #: What the user must be told about files that are not used. Each lacks its full stop.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PlanningFiles:
    """What a case's folder holds of its treatment planning, apart from structure sets."""

    #: The RT Plans under "photon", and the RT Ion Plans under "proton".
    plans: dict[str, list[Path]]
    #: Label maps.
    targets: Path | None
    organs: Path | None


@dataclass(frozen=True)
class CaseListing:
    cases: list[CaseFiles]
    #: Volumes and series outside any case folder. Only `predict` uses them.
    loose: list[CaseFiles]
    problems: Problems


def centre_of(name: str) -> str | None:
    match = _SYNTHRAD_NAME.fullmatch(Path(name).name)
    return match[1].upper() if match else None


def find_cases(source: Path) -> CaseListing:
    source = Path(os.path.abspath(source))  # noqa: PTH100, as a link keeps the name it was given
    if _role(source) == "cbct" and (source.is_file() or not _holds_volumes(source)):
        return CaseListing([replace(_case_in(source.parent, "."), cbct=source)], [], Problems())
    if source.is_file():
        return CaseListing(
            [], [CaseFiles(volume_stem(source.name) or source.stem, ".", source)], Problems()
        )
    cases, loose, problems = [], [], Problems()
    files: dict[Path, list[Path]] = {}
    for path in list_files(source).values():
        files.setdefault(path.parent, []).append(path)
    folders = {ancestor for folder in files for ancestor in (folder, *folder.parents)}
    series: set[Path] = set()
    case_folders: set[Path] = set()
    for folder in sorted(folder for folder in folders if folder.is_relative_to(source)):
        if {folder, *folder.parents} & series or (folder.name == SYNTHETIC and folder != source):
            series.add(folder)
            continue
        if parts := [path for path in folder.iterdir() if _is_part(path)]:
            series.update(parts)
            case_folders.add(folder)
            with problems.gathered():
                cases.append(_case_in(folder, folder.relative_to(source).as_posix()))
        others = _loose_in(folder, [f for f in files.get(folder, []) if f not in parts], source)
        if {folder, *folder.parents} & case_folders:  # these also hold organ maps and doses
            others = [scan for scan in others if _ANOTHER_SCAN.match(scan.name)]
        loose += others
    names = Counter(case.name.casefold() for case in cases + loose)

    def unique(case: CaseFiles) -> CaseFiles:
        clashes = names[case.name.casefold()] > 1 and case.place != "."
        return replace(case, name=case.place) if clashes else case

    return CaseListing(list(map(unique, cases)), list(map(unique, loose)), problems)


def each_series(case: CaseFiles, *, loose: bool) -> list[CaseFiles]:
    """Make a case of each series, if the scan's folder holds several. None gets the case's mask."""
    try:
        found = find_series(case.cbct) if case.cbct.is_dir() else []
    except InputError:  # reading the case will say why
        return [case]
    if len(found) < 2:
        return [case]
    if loose:  # a series in a folder below is listed by itself
        found = [s for s in found if any(file_of(header).parent == case.cbct for header in s)]
    labels = [_number_of(series) for series in found]
    if "" in labels or len(set(labels)) < len(labels):
        labels = [digest(str(series[0].get("SeriesInstanceUID")))[:8] for series in found]
    unused = ("The mask is not used, since it may belong to any of the series",) * bool(case.mask)
    return [
        replace(
            case,
            name=f"{case.name}-series-{label}" if len(found) > 1 else case.name,
            mask=None,
            slices=tuple(dict.fromkeys(map(file_of, series))),
            notes=case.notes + unused,
        )
        for label, series in sorted(zip(labels, found, strict=True))
    ]


def _number_of(series: Series) -> str:
    with reading_dicom(file_of(series[0])):
        number = str(series[0].get("SeriesNumber") or "")
    return number if number.isdecimal() else ""


def planning_files(case: CaseFiles) -> PlanningFiles:
    """Find plans anywhere in the case's folder, and label maps beside its scans."""
    files = list_files(case.cbct.parent)
    by_kind: dict[str, list[Path]] = defaultdict(list)
    for path in filter(is_dicom, files.values()):
        by_kind[sop_class_of(path)].append(path)
    volumes = {
        (stem_of(name) or "").casefold(): path
        for stem_of in (labels_stem, volume_stem)
        for name, path in files.items()
    }
    return PlanningFiles(
        {"photon": by_kind[uid.RTPlanStorage], "proton": by_kind[uid.RTIonPlanStorage]},
        volumes.get("targets"),
        volumes.get("organs"),
    )


def _role(path: Path) -> str | None:
    if (labels_stem(path.name) or "").casefold() == "mask":
        return "mask"
    if path.name.casefold() in ("cbct.dcm", "ct.dcm") and path.is_file():
        return path.stem.casefold() if slices_in(path) > 1 else None
    name = (path.name if path.is_dir() else volume_stem(path.name) or "").casefold()
    return name if name in _ROLES else None


def _is_part(path: Path) -> bool:
    """Whether this is a case's cbct, ct or mask. A folder that holds many volumes is not."""
    return bool(_role(path)) and not (path.is_dir() and _holds_volumes(path))


def _holds_volumes(folder: Path) -> bool:
    """Whether the folder holds volume files, or case folders with a DICOM series."""
    return any(
        volume_stem(name) or "cbct" in name.casefold().split("/")[:-1]
        for name in list_files(folder)
    )


def _case_in(folder: Path, place: str) -> CaseFiles:
    parts: dict[str | None, list[Path]] = {role: [] for role in _ROLES}
    for path in filter(_is_part, sorted(folder.iterdir())):
        parts[_role(path)].append(path)
    # A mask that was exported from a segmentation is used in its place.
    parts["mask"] = [path for path in parts["mask"] if not labels_stem(path.name)] or parts["mask"]
    for role, paths in parts.items():
        if len(paths) > 1:
            names = some_of([path.name for path in paths])
            raise InputError(f"{folder} has more than one {role}: {names}. Keep one.")
    if not parts["cbct"]:
        raise InputError(f"{folder} has no cone-beam scan. {EXPECTED}")
    ct, mask = (next(iter(parts[role]), None) for role in ("ct", "mask"))
    unused = [
        f"{path.name} is ignored, as the body's mask must be named mask"
        for path in sorted(folder.iterdir())
        if not mask and (labels_stem(path.name) or "").casefold() not in ("", "targets", "organs")
    ]
    return CaseFiles(folder.name, place, parts["cbct"][0], ct, mask, notes=tuple(unused))


def _loose_in(folder: Path, files: list[Path], source: Path) -> list[CaseFiles]:
    loose = [
        CaseFiles(stem, path.relative_to(source).as_posix(), path)
        for path in files
        if (stem := volume_stem(path.name)) and stem not in _OUTPUTS and not labels_stem(path.name)
    ]
    if any(slices_in(path) for path in files if not volume_stem(path.name)):
        loose.append(CaseFiles(folder.name, folder.relative_to(source).as_posix(), folder))
    return loose
