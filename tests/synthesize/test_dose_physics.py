"""Known answers in a cube of water, and what is made of a case's own plan."""

import numpy as np
import pytest
import SimpleITK as sitk
from plan_files import devices, photon_beam, proton_beam, save_plan
from scipy import ndimage

pytest.importorskip("pyRadPlan")

from wardround.core.errors import InputError
from wardround.imaging.volumes.geometry import like
from wardround.tasks.synthesize.dose import engine
from wardround.tasks.synthesize.dose.figures import dose_volume, volume_above
from wardround.tasks.synthesize.dose.fluence import fields_of, merged
from wardround.tasks.synthesize.dose.grid import DoseGrid
from wardround.tasks.synthesize.dose.own_plans import own_plan
from wardround.tasks.synthesize.dose.standard_plans import standard_plan

# The middle voxel is at the origin. A beam from gantry 0 enters at row 0.
SHAPE, ORIGIN = (25, 41, 25), (0, 0, 0)
IMAGE = sitk.Image(SHAPE[::-1], sitk.sitkUInt8)
IMAGE.SetSpacing([3.0] * 3)
IMAGE.SetOrigin((-36, -60, -36))
GRID, WATER = DoseGrid(IMAGE, sitk.Transform()), np.ones(SHAPE, np.float32)
SLAB = WATER.copy()
SLAB[:, 5:15] = 1.3  # 30 mm, which equal 39 mm of water


def doses_of(plan, *volumes):
    return engine.doses(plan.beams, [like(volume, IMAGE) for volume in volumes], WATER > 0)


def read(path):
    return own_plan("proton" if "ion" in path.name else "photon", [path], GRID, "1.2.3.4")


def centre_of(values, spacing):
    return (ndimage.center_of_mass(values) - (np.array(values.shape) - 1) / 2) * spacing


def test_a_slab_attenuates_photons_as_its_thickness_of_water_does(tmp_path):
    plan = read(save_plan(tmp_path / "plan.dcm", photon_beam(ORIGIN)))
    water, again, slab = (dose[12, :, 12] for dose in doses_of(plan, WATER, WATER, SLAB))
    assert np.array_equal(water, again)
    assert slab[:5] == pytest.approx(water[:5], rel=1e-4)
    # Without the inverse square law, a point behind the slab is like one 9 mm deeper in water.
    squares = (1000 + np.arange(-60, 61, 3)) ** 2
    assert (slab * squares)[20:38] == pytest.approx((water * squares)[23:], rel=0.004)
    # A 6 MV beam's photons have about 2 MeV, at which water takes out 4.9% in a centimetre.
    assert slab[30] / water[30] == pytest.approx(np.exp(-0.049 * 0.9), abs=0.004)


def test_a_slab_pulls_the_bragg_peak_back(tmp_path):
    plan = read(save_plan(tmp_path / "ion.dcm", proton_beam(ORIGIN, 100, spots=(9.0, -6.0))))

    def range_of(dose):
        by_depth = dose.sum((0, 2))
        distal = np.arange(by_depth.argmax(), len(by_depth))
        return np.interp(-0.8 * by_depth.max(), -by_depth[distal], 3 * distal + 1.5)

    water, slab = doses_of(plan, WATER, SLAB)
    # 100 MeV reach 77 mm in water (ICRU 49). The machine's nearest energy may be 1.5 mm off.
    assert range_of(water) == pytest.approx(77, abs=3)
    assert range_of(water) - range_of(slab) == pytest.approx(9, abs=0.3)
    assert centre_of(water.sum(1), 3) == pytest.approx([-6, 9], abs=0.5)


@pytest.mark.parametrize(
    ("angles", "axis", "expected"),
    [
        ({}, 1, {"z": 5, "x": 15}),
        ({"BeamLimitingDeviceAngle": 90}, 1, {"z": 15, "x": -5}),
        ({"GantryAngle": 90}, 2, {"z": 5, "y": 15}),
        # The couch turns anticlockwise, seen from above, so the head points to the room's -x.
        ({"PatientSupportAngle": 90}, 1, {"z": -15, "x": 5}),
    ],
)
def test_an_off_centre_field_lands_where_iec_61217_puts_it(tmp_path, angles, axis, expected):
    jaws = {"BeamLimitingDevicePositionSequence": devices(ASYMX=[6, 24], ASYMY=[-4, 14])}
    plan = read(save_plan(tmp_path / "plan.dcm", photon_beam(ORIGIN, jaws | angles, {})))
    dose = doses_of(plan, WATER, WATER)[0]
    plane = dose.take(SHAPE[axis] // 2, axis)
    assert centre_of(plane**2, 3) == pytest.approx([*expected.values()], abs=0.7)


def test_a_sliding_leaf_makes_a_ramp():
    def leaves(left):
        return {"BeamLimitingDevicePositionSequence": devices(MLCX=[0, left, 0, 30])}

    (field,) = merged(fields_of(photon_beam(ORIGIN, leaves(-30), leaves(30)), 200))
    at = (np.arange(len(field.fluence)) - len(field.fluence) // 2) * engine.FLUENCE_MM
    assert not field.fluence[(at <= -1) | (at > 21)].any()
    for row in field.fluence[(at > 1) & (at < 19)]:
        assert row[abs(at) < 29] == pytest.approx(200 * (at[abs(at) < 29] + 30) / 60, abs=0.5)


def test_arcs_share_their_sectors_and_keep_their_monitor_units():
    def arc(*angles):
        return fields_of(photon_beam(ORIGIN, *({"GantryAngle": a} for a in angles)), 100)

    fields = merged(arc(324, 348, 12, 36) + arc(36, 12))
    units = {field.gantry: field.fluence.max() for field in fields}
    assert units == pytest.approx({336: 100 / 3, 0: 100 / 3, 24: 400 / 3})


def test_wide_fields_give_the_same_dose_on_their_coarser_grid(monkeypatch, tmp_path):
    plan = read(save_plan(tmp_path / "plan.dcm", photon_beam(ORIGIN)))
    fine = doses_of(plan, WATER, SLAB)
    monkeypatch.setattr(engine, "_WIDE_FIELD_MM", 25)
    assert engine.spacing_for(plan.beams, 3) > 4
    for dose, coarse in zip(fine, doses_of(plan, WATER, SLAB), strict=True):
        assert coarse[12, 17:36, 12] == pytest.approx(dose[12, 17:36, 12], rel=0.015)


@pytest.mark.parametrize(
    ("beam", "options", "reason"),
    [
        (photon_beam(ORIGIN, NumberOfWedges=1), {}, "a wedge"),
        (photon_beam(ORIGIN, RadiationType="ELECTRON"), {}, "ELECTRON"),
        (photon_beam(ORIGIN, NumberOfControlPoints=9), {}, "cut short"),
        (photon_beam(ORIGIN, {"TableTopPitchAngle": 2.0}, {}), {}, "tilted"),
        (photon_beam((0, 0, 90)), {}, "outside the scan"),
        (photon_beam(ORIGIN), {"position": "FFS"}, "head first and supine"),
        (photon_beam(ORIGIN), {"frame": "1.9"}, "another CT"),
        (photon_beam(ORIGIN), {"units": [0]}, "no beam with monitor units"),
        (proton_beam(ORIGIN, 250), {}, "refuses it"),
    ],
)
def test_a_plan_that_cannot_be_calculated_says_why(tmp_path, beam, options, reason):
    name = "ion.dcm" if beam.RadiationType == "PROTON" else "plan.dcm"
    with pytest.raises(InputError, match=f"{name}.*{reason}"):
        read(save_plan(tmp_path / name, beam, **options))


def test_standard_plans_cover_the_target_and_little_else():
    z, y, x = np.ogrid[-12:13, -20:21, -12:13]
    distance = 3 * np.sqrt((z - 3) ** 2 + (y + 4) ** 2 + (x - 2) ** 2)
    target = distance <= 12
    for radiation in ("photon", "proton"):
        plan = standard_plan(radiation, GRID, like(WATER, IMAGE), target)
        dose = doses_of(plan, WATER, WATER)[0]
        dose *= 100 / dose[target].mean()
        assert 88 < np.percentile(dose[target], 5) < dose[target].max() < 115
        assert dose[distance > 33].mean() < 15


def test_dose_volume_figures_of_an_even_spread():
    dose = np.linspace(0, 100, 1001, dtype=np.float32)
    assert dose_volume(dose) == pytest.approx({"mean": 50, "D98": 2, "D95": 5, "D2": 98})
    assert volume_above(dose, np.array([0, 25, 101])) == pytest.approx([100, 75, 0], abs=0.1)
