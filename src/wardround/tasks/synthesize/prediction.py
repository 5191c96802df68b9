"""Write each case's synthetic CT on its own grid, with its uncertainty and a picture."""

import posixpath
from collections import Counter
from pathlib import Path

import numpy as np

from wardround.core.errors import InputError, Problems, some_of
from wardround.core.familiarity import UNFAMILIAR, Familiarity, is_unfamiliar
from wardround.core.files import failing_alone, make_folder, write_json
from wardround.core.progress import Progress
from wardround.core.results_folder import Footprint, predicting_model
from wardround.core.task import Json, Predictions
from wardround.imaging.drawing import write_png
from wardround.imaging.volumes.body import is_cut_off
from wardround.imaging.volumes.files import files_of_volume, write_mha
from wardround.imaging.volumes.geometry import as_stored
from wardround.imaging.volumes.synthetic_series import source_header, write_series
from wardround.tasks.synthesize.anatomy import descriptor_of
from wardround.tasks.synthesize.flaws import blank_slices, flaws_of, notes_on_ct
from wardround.tasks.synthesize.layout import (
    SYNTHETIC,
    UNCERTAINTY,
    CaseFiles,
    each_series,
    find_cases,
)
from wardround.tasks.synthesize.learning import SynthesisLearner
from wardround.tasks.synthesize.pictures import overview
from wardround.tasks.synthesize.planning import PLANNING_WRITES, Planning
from wardround.tasks.synthesize.scans import (
    ConeBeamScan,
    Reference,
    likeness_of,
    read_planning_ct,
    read_scan,
    with_whole_body,
)
from wardround.tasks.synthesize.structure_sets import StructureSets

_SUMMARY, _PICTURE = "cases.json", "overview.png"
_VOLUME, _ERRORS = f"{SYNTHETIC}.mha", f"{UNCERTAINTY}.mha"
_RESEARCH_ONLY = "For research only. Not for patient care."
_CUT_OFF = "The field of view cuts off the body, so paths through it are too short."
_GIVE_CT = "To have it completed, put the planning CT beside it, as ct.mha or in ct/."


def footprint_of(source: Path) -> Footprint:
    cases, _ = _inputs(source)
    reads, writes, sets = {}, [_SUMMARY], StructureSets(source)
    names = (SYNTHETIC, _VOLUME, _ERRORS, _PICTURE, *PLANNING_WRITES)
    for case in cases:
        volumes = filter(None, (*(case.slices or [case.cbct]), case.mask, case.ct))
        reads[case.name] = [file for path in volumes for file in files_of_volume(path)]
        reads[case.name] += sets.beside(case)
        writes += [posixpath.join(case.name, n) for n in names]
    return Footprint(reads, writes)


def predict_cases(
    learner: SynthesisLearner, familiarity: Familiarity, source: Path, out: Path, progress: Progress
) -> Predictions:
    cases, problems = _inputs(source)
    results, distances, sets = [], {}, StructureSets(source)
    with progress.bar("Synthesizing", len(cases)) as advance:
        for files in cases:
            with failing_alone(problems):
                scan = read_scan(files)
                distance = float(familiarity.distances(descriptor_of(scan)))
                unfamiliar = is_unfamiliar(distance) if familiarity.known else None
                case_progress = progress.about(files.name)
                results.append(_predict(learner, files, scan, unfamiliar, sets, out, case_progress))
                distances[files.name] = distance
            advance(1)
    if unused := [str(path) for path in sets.unclaimed]:
        progress.warn(f"Structure sets that belong to no synthetic CT: {some_of(unused)}.")
    write_json(out / _SUMMARY, results, private=True)
    failed = [files.name for files in cases if files.name not in distances]
    return Predictions(
        out / _SUMMARY, len(results), results, problems, distances=distances, failed=failed
    )


def _inputs(source: Path) -> tuple[list[CaseFiles], Problems]:
    found = find_cases(source)
    if not (found.cases or found.loose or found.problems):
        raise InputError(f"{source} holds no MHA, NIfTI or NRRD file, and no CT series in DICOM.")
    cases = [one for case in found.cases for one in each_series(case, loose=False)]
    cases += [one for case in found.loose for one in each_series(case, loose=True)]
    counts = Counter(case.name.casefold() for case in cases)
    clashing = [case for case in cases if case.slices and counts[case.name.casefold()] > 1]
    found.problems.extend(
        f"A series in {case.cbct} would be written as {case.name}, as another scan is. Rename one."
        for case in clashing
    )
    return [case for case in cases if case not in clashing], found.problems


def _predict(
    learner: SynthesisLearner,
    files: CaseFiles,
    scan: ConeBeamScan,
    unfamiliar: bool | None,
    sets: StructureSets,
    out: Path,
    progress: Progress,
) -> Json:
    original, scan = scan, with_whole_body(scan) if files.mask else scan
    if scan is not original:
        progress.warn("The mask leaves out part of the body, so a computed one was added to it.")
    result = learner.synthesize(scan)
    if cut_off := is_cut_off(scan.hu, scan.spacing):
        progress.warn(_CUT_OFF if files.ct else f"{_CUT_OFF} {_GIVE_CT}")
    if scan.was_raw:
        progress.warn("Raw grey values were lowered by 1000.")
    for note in files.notes:
        progress.warn(f"{note}.")
    caveats = [_RESEARCH_ONLY, *[UNFAMILIAR] * bool(unfamiliar)]
    for flaw in flaws_of(scan):
        progress.warn(f"{flaw}.")
        caveats.append(f"{flaw}.")
    remarks = [*caveats, *[_CUT_OFF] * cut_off]

    folder = make_folder(out / files.name, private=True)
    synthetic = as_stored(result.hu.astype(np.int16), scan.stored.image)
    write_mha(folder / _VOLUME, synthetic)
    model, series = predicting_model(out), None
    if headers := scan.stored.headers:
        source, comment = source_header(headers[0]), " ".join(remarks)
        slices = None if scan.stored.resampled else headers
        series = write_series(folder / SYNTHETIC, synthetic, source, slices, comment, model)
    if result.uncertainty is not None:
        write_mha(folder / _ERRORS, as_stored(result.uncertainty, scan.stored.image))
    # The planning CT is read only now, so that nothing above can depend on it.
    ct, likeness = _planning_ct(files, scan, progress)
    picture = overview(scan, result.hu, result.uncertainty, ct, "\n".join(remarks))
    write_png(folder / _PICTURE, picture)
    planning = Planning(scan, ct, likeness, folder, model, progress)
    carried = planning.write(synthetic, series, sets.claim(files, scan, ct), caveats)
    expected = None if result.uncertainty is None else float(result.uncertainty[scan.mask].mean())
    return {
        "case": files.name,
        "unfamiliar": unfamiliar,
        "cut_off": cut_off,
        "blank_slices": blank_slices(scan.hu),
        "raw_values": scan.was_raw,
        "resampled": scan.stored.resampled,
        "mask_computed": files.mask is None or scan is not original,
        "expected_error_hu": expected and round(expected, 1),
    } | carried


def _planning_ct(
    files: CaseFiles, scan: ConeBeamScan, progress: Progress
) -> tuple[Reference | None, float | None]:
    """Return the aligned CT and how well it fits. One that cannot be used gives None and 0."""
    if files.ct is None:
        return None, None
    try:
        reference = read_planning_ct(files.ct, scan)
        for note in notes_on_ct(reference):
            progress.warn(f"{note}.")
        return reference, likeness_of(scan, reference)
    except InputError as error:
        progress.warn(f"The picture has no CT. Nothing is taken from it. {error}")
        return None, 0.0
