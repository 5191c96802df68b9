"""Write each case's synthetic CT on its own grid, with its uncertainty and a picture."""

from pathlib import Path

import numpy as np

from wardround.core.errors import InputError
from wardround.core.familiarity import LIMIT, UNFAMILIAR, Familiarity
from wardround.core.files import make_folder, write_json
from wardround.core.progress import Progress
from wardround.core.task import Json, Predictions
from wardround.imaging.volumes.body import is_cut_off
from wardround.imaging.volumes.files import write_mha
from wardround.imaging.volumes.geometry import as_stored
from wardround.imaging.volumes.synthetic_series import (
    remove_series,
    require_same_patient,
    write_series,
)
from wardround.tasks.synthesize.anatomy import descriptor_of
from wardround.tasks.synthesize.layout import SYNTHETIC, UNCERTAINTY, CaseFiles, find_cases
from wardround.tasks.synthesize.learning import SynthesisLearner
from wardround.tasks.synthesize.pictures import overview
from wardround.tasks.synthesize.scans import (
    Reference,
    Scan,
    likeness_of,
    read_reference,
    read_scan,
    with_whole_body,
)

_RESEARCH_ONLY = "For research only. Not for patient care."
_CUT_OFF = "The field of view cuts off the body, so paths through it are too short."


def predict_cases(
    learner: SynthesisLearner, familiarity: Familiarity, source: Path, out: Path, progress: Progress
) -> Predictions:
    found = find_cases(source)
    cases, problems, results = found.cases + found.loose, found.problems, []
    if not cases and not problems:
        raise InputError(f"{source} holds no MHA, NIfTI or NRRD file, and no CT series in DICOM.")
    make_folder(out)
    distances = {}
    with progress.bar("Synthesizing", len(cases)) as advance:
        for files in cases:
            with problems.gathered():
                scan = read_scan(files)
                distance = float(familiarity.distances(descriptor_of(scan)))
                unfamiliar = distance > LIMIT if familiarity.known else None
                told = progress.about(files.name)
                results.append(_predict(learner, files, scan, unfamiliar, out, told))
                distances[files.name] = distance
            advance(1)
    write_json(out / "cases.json", results)
    return Predictions(out / "cases.json", len(results), results, problems, distances=distances)


def _predict(
    learner: SynthesisLearner,
    files: CaseFiles,
    scan: Scan,
    unfamiliar: bool | None,
    out: Path,
    progress: Progress,
) -> Json:
    require_same_patient(out / files.name / SYNTHETIC, scan.stored.tag("PatientID"))
    masked, scan = scan, with_whole_body(scan) if files.mask else scan
    if scan is not masked:
        progress.warn("The mask leaves out part of the body, so a computed one was added to it.")
    made = learner.synthesize(scan)
    if cut_off := is_cut_off(scan.hu, scan.spacing):
        progress.warn(_CUT_OFF)
    if scan.was_raw:
        progress.warn("Raw grey values were lowered by 1000.")
    remarks = [_RESEARCH_ONLY, *[UNFAMILIAR] * bool(unfamiliar), *[_CUT_OFF] * cut_off]

    folder = make_folder(out / files.name)
    synthetic = as_stored(made.hu.astype(np.int16), scan.stored.image)
    write_mha(folder / f"{SYNTHETIC}.mha", synthetic)
    if scan.stored.headers:
        write_series(folder / SYNTHETIC, synthetic, scan.stored.headers, " ".join(remarks))
    else:
        remove_series(folder / SYNTHETIC)
    if made.uncertainty is None:  # another model's would be taken for this one's
        (folder / f"{UNCERTAINTY}.mha").unlink(missing_ok=True)
    else:
        write_mha(folder / f"{UNCERTAINTY}.mha", as_stored(made.uncertainty, scan.stored.image))
    ct = _ct_for_picture(files, scan, progress)
    picture = overview(scan, made.hu, made.uncertainty, ct, "\n".join(remarks))
    picture.save(folder / "overview.png", compress_level=1)
    expected = None if made.uncertainty is None else float(made.uncertainty[scan.mask].mean())
    return {
        "case": files.name,
        "unfamiliar": unfamiliar,
        "cut_off": cut_off,
        "raw_values": scan.was_raw,
        "mask_computed": files.mask is None or scan is not masked,
        "expected_error_hu": expected and round(expected, 1),
    }


def _ct_for_picture(files: CaseFiles, scan: Scan, progress: Progress) -> Reference | None:
    if files.ct is None:
        return None
    try:
        reference = read_reference(files.ct, scan)
        likeness_of(scan, reference)
    except InputError as error:
        progress.warn(f"The picture has no CT. {error}")
        return None
    return reference
