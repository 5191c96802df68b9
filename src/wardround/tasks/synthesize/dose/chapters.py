"""Word the commissioning report: its verdicts, method and limits, and each case's chapter."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wardround.core.commissioning import Chapter, Curves, Entry, Grid
from wardround.core.task import Json, Metrics
from wardround.imaging.volumes.geometry import Mask
from wardround.tasks.synthesize.dose import engine
from wardround.tasks.synthesize.dose.comparison import (
    CT,
    GENERIC,
    LOW_DOSE,
    RADIATIONS,
    SCANS,
    CaseDoses,
    PlanDoses,
)
from wardround.tasks.synthesize.dose.density import Curve, Radiation
from wardround.tasks.synthesize.dose.figures import DIFFERENCES, GAMMAS, dose_volume, volume_above
from wardround.tasks.synthesize.dose.grid import SPACING_MM
from wardround.tasks.synthesize.dose.planes import three_planes


class Tolerance(NamedTuple):
    least_gamma: float
    most_difference: float


TOLERANCES: dict[Radiation, Tolerance] = {"photon": Tolerance(95, 1), "proton": Tolerance(90, 1)}
LIMITS = Chapter(
    "What this does not prove",
    [
        "The dose comes from a pencil beam with a generic linac and a generic proton machine. It "
        "is not your planning system, and not your beam. Doses are relative, and none was "
        "measured.",
        "A pencil beam scales depth by density, and ignores what lies beside each ray. So it "
        "underrates errors in and behind air, lung, dense bone and metal, most of all for protons. "
        "Proton dose is physical dose, without RBE.",
        "Standard plans spare no organ, and have fewer steep gradients than clinical ones.",
        "Only the body that both scans show is compared. The couch, the fixation and anything "
        "beyond the field of view are empty in all three scans.",
        "A difference also holds any change of anatomy between the two scans, and any error of "
        "their registration.",
        "The result holds for this model, these scanners and protocols, and patients like these. "
        "Before any clinical use, repeat the comparison in your own planning system.",
    ],
)
_TITLES = {name: f"Gamma {limit}%, {limit} mm" for name, limit in GAMMAS.items()} | {
    name: f"Target's {figure}" for name, figure in DIFFERENCES.items()
}
_CURVES_SHOWN = 8
_DASH = "\N{EN DASH}"


def verdict(radiation: Radiation, cases: Mapping[str, Metrics]) -> Entry:
    least, most = TOLERANCES[radiation]
    judged = [[_judged(m, name, radiation) for name in _TITLES] for m in cases.values()]
    missing = sum(m[f"gamma/{radiation}"] is None for m in cases.values())
    passed = sum(False not in checks for checks in judged) - missing
    text = (
        f"{'Pass' if passed == len(cases) else 'Fail'}: {passed} of {len(cases)} cases within "
        f"tolerance{f', and {missing} not calculated' * bool(missing)}.\nTolerance: a gamma pass "
        f"rate of at least {least}% at 2%, 2 mm, and the target's mean dose within {most}%."
    )
    return Entry(text, passed=passed == len(cases))


def summary(radiation: Radiation, cases: Mapping[str, Metrics], means: Metrics) -> Chapter:
    def row(metrics: Metrics, *, is_case: bool) -> list[Entry]:
        return [
            _beside_uncorrected(
                metrics[f"{name}/{radiation}"],
                metrics[f"{name}_cbct/{radiation}"],
                signed=name in DIFFERENCES,
            )._replace(passed=_judged(metrics, name, radiation) if is_case else None)
            for name in _TITLES
        ]

    rows = {name: row(metrics, is_case=True) for name, metrics in cases.items()}
    text = (
        "Gamma pass rates, and the change of the target's dose from the CT to the synthetic CT, in "
        "percent. The uncorrected scan's figure is under each."
    )
    table = Grid(
        ["Case", *_TITLES.values()], rows | {"Mean of patients": row(means, is_case=False)}
    )
    return Chapter(f"{radiation.capitalize()}s", [text], [table])


def method(model_sha256: str, curves: Mapping[Radiation, Curve], registration: str) -> Chapter:
    tables = {radiation: curves.get(radiation, GENERIC) for radiation in RADIATIONS}
    return Chapter(
        "Method",
        [
            f"The model's SHA-256 is {model_sha256}. It made each synthetic CT from the cone-beam "
            f"scan alone. {registration}",
            f"Each plan was calculated on the CT, the synthetic CT and the uncorrected scan by "
            f"{engine.NAME}, on a grid of {SPACING_MM:g} mm. Doses are in percent of the target's "
            f"mean dose on the CT. Gamma is global and in three dimensions, with the CT as its "
            f"reference, wherever that has at least {LOW_DOSE}%. "
            "The tolerances are wardround's own.",
            *(
                f"For {radiation}s, all three scans were converted by {curve.source}: "
                + ", ".join(
                    f"{v:g} at {hu:g}" for hu, v in zip(curve.hu, curve.values, strict=True)
                )
                + " HU."
                for radiation, curve in tables.items()
            ),
        ],
    )


def structure_rows(case: CaseDoses) -> list[Json]:
    """Return a row for each structure and scan, with its HU error and dose-volume figures."""
    rows = []
    for name, mask in _structures(case).items():
        for scan in SCANS:
            error = float((case.hu[scan][mask] - case.hu[CT][mask]).mean(dtype=float))
            volume = float(mask.sum()) * SPACING_MM**3 / 1000
            row = {"structure": name, "scan": scan, "volume_cm3": volume, "hu_error": error}
            for radiation in RADIATIONS:
                plan = case.plans.get(radiation)
                found = dose_volume(plan.doses[scan][mask]) if plan else {}
                row |= {
                    f"{radiation}_{key}": found.get(key) for key in ("mean", "D98", "D95", "D2")
                }
            rows.append(row)
    return rows


def case_chapter(name: str, case: CaseDoses, rows: Sequence[Json]) -> Chapter:
    """`rows` are the case's `structure_rows`."""
    doses = [(radiation, key) for radiation in RADIATIONS for key in ("mean", "D95", "D2")]
    table = {}
    for true, *others in zip(*(rows[n :: len(SCANS)] for n in range(len(SCANS))), strict=True):
        volume, errors = true["volume_cm3"], [row["hu_error"] for row in others]
        entries = [
            Entry(_text(volume), values={"": volume}),
            _beside_uncorrected(errors[0], errors[1], signed=True, digits=0),
        ]
        for column in (f"{radiation}_{key}" for radiation, key in doses):
            changes = [None if true[column] is None else r[column] - true[column] for r in others]
            synthetic, uncorrected = (_text(change, signed=True) for change in changes)
            values = {"": true[column], "change": changes[0], "change uncorrected": changes[1]}
            entries.append(Entry(f"{_text(true[column])} ({synthetic})", uncorrected, None, values))
        table[true["structure"]] = entries
    columns = ["Structure", "cm\N{SUPERSCRIPT THREE}", "HU error"]
    plans = [
        f"{radiation.capitalize()}s: {plan.plan}. Target: {plan.target_name}."
        for radiation, plan in case.plans.items()
    ]
    legend = (
        "Each dose is that on the CT, with its change on the synthetic CT in brackets. The "
        "uncorrected scan's error or change is under each figure."
    )
    return Chapter(
        f"Case {name}",
        [*case.notes, *plans, legend],
        [Grid([*columns, *(f"{radiation.capitalize()} {key}" for radiation, key in doses)], table)],
        [_curves(f"{r.capitalize()}s", case, plan) for r, plan in case.plans.items()],
        {
            f"{name}, {radiation}s. The line is the target. Red voxels fail gamma.": three_planes(
                case, plan
            )
            for radiation, plan in case.plans.items()
        },
    )


def _structures(case: CaseDoses) -> dict[str, Mask]:
    return {"Scanned body": case.body} | dict(case.structures)


def _curves(title: str, case: CaseDoses, plan: PlanDoses) -> Curves:
    """Chart the target, and the structures that get the most dose outside it."""
    # Chosen by all plans together, so that a structure has the same colour in each chart.
    dose = sum(one.doses[CT] * ~one.target for one in case.plans.values())
    outside = {name: np.asarray(dose)[mask].mean() for name, mask in case.structures.items()}
    others = sorted(filter(outside.get, outside), key=lambda name: -outside[name])
    masks = {"Whole target": plan.target} | {n: case.structures[n] for n in others[:_CURVES_SHOWN]}
    highest = max(plan.doses[scan][plan.target].max() for scan in SCANS)
    levels = np.linspace(0, 1.05 * highest, 200, dtype=np.float32)
    y = {
        name: {s: volume_above(plan.doses[s][mask], levels) for s in SCANS}
        for name, mask in masks.items()
    }
    return Curves(title, "Dose (% of the target's mean)", "Volume (%)", levels.tolist(), y)


def _judged(metrics: Metrics, name: str, radiation: Radiation) -> bool | None:
    value, (least, most) = metrics[f"{name}/{radiation}"], TOLERANCES[radiation]
    if value is None:
        return None
    return {"gamma": value >= least, "dose_difference": abs(value) <= most}.get(name)


def _beside_uncorrected(
    value: float | None, uncorrected: float | None, *, signed: bool, digits: int = 1
) -> Entry:
    text, below = (_text(one, signed=signed, digits=digits) for one in (value, uncorrected))
    return Entry(text, below, values={"": value, "uncorrected": uncorrected})


def _text(value: float | None, *, signed: bool = False, digits: int = 1) -> str:
    if value is None:
        return _DASH
    text = f"{round(value, digits) + 0.0:{'+' * signed}.{digits}f}"
    return text.replace("-", "\N{MINUS SIGN}")
