"""The parts of the dose comparison that need no dose library."""

import numpy as np
import pytest

from wardround.core import errors
from wardround.core.errors import InputError
from wardround.core.progress import Silent
from wardround.tasks.synthesize.data import read_site
from wardround.tasks.synthesize.dose.density import site_curves
from wardround.tasks.synthesize.dose.gamma import gamma_index
from wardround.tasks.synthesize.options import SynthesizeSite

SPACING = (2.5, 3.0, 2.0)
Z, Y, X = (np.indices((14, 16, 20)).T * SPACING).T.astype(np.float32)


@pytest.mark.parametrize(
    ("criterion", "pass_rate", "some"),
    [
        (3, 100.0, [0.157, 0.136, 0.308, 0.564, 0.6, 0.538, 0.139, 0.336, 0.3, 0.54, 0.269]),
        (2, 99.20, [0.235, 0.205, 0.467, 0.835, 0.884, 0.807, 0.209, 0.504, 0.435, 0.809, 0.403]),
        (1, 65.01, [0.459, 0.409, 0.923, 1, 1, 1, 0.413, 1, 0.87, 1, 0.805]),
    ],
)
def test_gamma_agrees_with_pymedphys(criterion, pass_rate, some):
    """The values are from PyMedPhys 0.41.0, with interp_fraction=30 and global_normalisation=100.

    It does not support our Python, so they are stored: every 150th voxel, clipped at 1.
    """

    def field(shift):
        shape = ((Z - 16) / 11) ** 2 + ((Y - 22) / 14) ** 4 + ((X - 19 - shift) / 12) ** 4
        return 100 * np.exp(-shape)

    reference, evaluated = field(0), field(1.7) * (1 + 0.06 * np.sin(Y / 5 + Z / 7))
    gamma = gamma_index(reference, evaluated, reference >= 10, SPACING, criterion, criterion)
    assert 100 * np.mean(gamma <= 1) == pytest.approx(pass_rate, abs=0.15)
    assert gamma[::150].clip(max=1) == pytest.approx(some, abs=0.08)


@pytest.mark.parametrize(("slope", "offset"), [(0, 0), (0, 1.5), (1, 2), (1, -2.6), (4, 7), (1, 3)])
def test_gamma_on_a_ramp_is_the_distance_to_a_line(slope, offset):
    reference, inner = slope * Y, np.pad(np.ones((10, 12, 16), bool), 2)
    gamma = gamma_index(reference, reference + offset, inner, SPACING, 2, 2)
    exact = abs(offset) / np.hypot(2, 2 * slope)
    assert gamma.clip(max=1.001) == pytest.approx(min(exact, 1.001), abs=0.02)


def curves_of(folder, text):
    (folder / "Density.csv").write_text(text, encoding="utf-8")
    return {name: (curve.hu, curve.values) for name, curve in site_curves(folder).items()}


def test_a_site_may_give_either_curve_or_both(tmp_path):
    assert site_curves(tmp_path) == {}
    both = "hu,stopping_power,electron_density\n-1000,0,0\n0,1,1\n100,,1.05\n1200,1.6,1.7\n"
    assert curves_of(tmp_path, both) == {
        "photon": ((-1000, 0, 100, 1200), (0, 1, 1.05, 1.7)),
        "proton": ((-1000, 0, 1200), (0, 1, 1.6)),
    }
    assert [*curves_of(tmp_path, "hu,density,spr\n-1000,,0\n0,,1\n900,,1.5\n")] == ["proton"]
    typed = (
        "Scanner 2\nInsert;CT number;Density (g/cm3)\nbone;1200;1,7\nair;\u22121000;0\n;0;1,000\n"
    )
    assert curves_of(tmp_path, typed) == {"photon": ((-1000, 0, 1200), (0, 1, 1.7))}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hu,dose\n0,1\n", "no values under"),
        ("-1000,0\n0,1\n", "no header row"),
        ("hu,spr\n", "no values under"),
        ("hu,spr\n0,0\n1000,1\n3000,2\n", "from air"),
        ("hu,spr\n-1000,0\n0,1000\n1000,1600\n", "between 0 and 25"),
        ("hu,spr\n-1000,0\n0,3.34\n1000,5.3\n", "3.34 at 0 HU"),
        ("hu,spr\n-1000,0\n0,1\n500,1.3\n1000,0.16\n", "falls from 1.3"),
        ("hu,spr\n-1000,0\n0,1\n0,1.1\n1000,1.6\n", "two different values"),
        ("hu,spr\n-1000,0\n0,nan\n", "line 3: 'nan'"),
        ("hu;spr\n-1.000;0\n", "thousands separator"),
    ],
)
def test_a_wrong_density_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        curves_of(tmp_path, text)


def test_the_missing_extra_is_named_before_any_case_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[dose\]'"):
        read_site(SynthesizeSite(data=tmp_path, dose=True), Silent())
