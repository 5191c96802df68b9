"""Measurements of shapes whose answers are known from their equations."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.integrate import quad

from wardround.tasks.measure.geometry.measurements import THIRDS, leaves_frame, measure

ANGLES = (0, 17, 45, 90, 128, 200, 313)
SPACINGS = ((0.25, 0.25), (0.2, 0.35))


def drawn(is_inside, angle=0, spacing=(0.25, 0.25), centre=(50.07, 50.11)):
    """A 100 mm frame, whose pixels are set where their centres lie inside the turned shape."""
    x, y = np.meshgrid(
        *((np.arange(round(100 / s)) + 0.5) * s - c for s, c in zip(spacing, centre, strict=True))
    )
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return is_inside(x * cos + y * sin, y * cos - x * sin)


def oval(x, y):
    return (x / 40) ** 2 + (y / 28) ** 2 <= 1


def around_the_oval():
    return quad(lambda t: math.hypot(40 * math.sin(t), 28 * math.cos(t)), 0, 2 * math.pi)[0]


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("angle", ANGLES)
def test_an_ellipse(angle, spacing):
    found = measure(drawn(oval, angle, spacing), spacing)
    expected = {
        "area": math.pi * 40 * 28,
        "length": 80,
        "thickness": math.pi * 28 / 2,
        "circumference": around_the_oval(),
        "long_axis": 80,
        "short_axis": 56,
    }
    assert found.values == pytest.approx(expected, rel=0.003)
    assert not found.leaves_frame and found.pieces == 1


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("angle", ANGLES)
def test_a_bar(angle, spacing):
    mask = drawn(lambda x, y: (abs(x) <= 35) & (abs(y) <= 3.5), angle, spacing)
    values = measure(mask, spacing).values
    assert values["length"] == pytest.approx(math.hypot(70, 7), abs=0.3)
    assert [values[name] for name in ("thickness", *THIRDS)] == pytest.approx([7] * 4, abs=0.15)


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("angle", ANGLES)
def test_an_arch_that_widens_towards_one_end(angle, spacing):
    def arch(x, y):
        along = np.arctan2(-y, -x) / math.pi
        return (along >= 0) & (abs(np.hypot(x, y) - 32) <= (4 + 6 * along) / 2)

    values = measure(drawn(arch, angle, spacing), spacing).values
    assert values["length"] == pytest.approx(64 + 2 + 5, abs=0.4)
    assert values["thickness"] == pytest.approx(7, rel=0.02)
    narrow_end_first = [5, 7, 9] if angle in (0, 17, 90, 128) else [9, 7, 5]
    thirds = [values[name] for name in THIRDS]
    if angle in (45, 128, 313):  # on a diagonal, either end may count as the first
        thirds, narrow_end_first = sorted(thirds), [5, 7, 9]
    assert thirds == pytest.approx(narrow_end_first, rel=0.03)


def test_a_ring_is_as_thick_as_its_wall():
    values = measure(drawn(lambda x, y: abs(np.hypot(x, y) - 25) <= 3), (0.25, 0.25)).values
    assert values["thickness"] == pytest.approx(6, rel=0.01)
    assert values["circumference"] == pytest.approx(2 * math.pi * 28, rel=0.003)


def test_a_head_that_leaves_the_frame_is_flagged_and_keeps_its_ellipse():
    found = measure(drawn(oval, 20, centre=(50, 78)), (0.25, 0.25))
    assert found.leaves_frame
    assert found.values["circumference"] == pytest.approx(around_the_oval(), rel=0.005)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize(("gap", "is_cut"), [(0, True), (1, True), (3, True), (5, False)])
def test_an_outline_that_stops_just_short_of_the_edge_leaves_the_frame(gap, is_cut, turns):
    mask = drawn(oval, centre=(50, 80))
    mask[len(mask) - gap :] = False
    mask = np.rot90(mask, turns)
    found = measure(mask, (0.25, 0.25))
    assert found.leaves_frame == leaves_frame(mask) == is_cut
    if is_cut:
        assert found.values["circumference"] == pytest.approx(around_the_oval(), rel=0.005)


@pytest.mark.parametrize("shape", [lambda x, y: abs(y) < 5, lambda x, y: y > 0])
@pytest.mark.parametrize("angle", [0, 20, 45])
def test_straight_edges_that_cross_the_frame_get_no_ellipse(shape, angle):
    assert "circumference" not in measure(drawn(shape, angle)).values


@pytest.mark.parametrize("gap", [0.6, 1, 2, 4])
@pytest.mark.parametrize("angle", [0, 17, 45])
def test_a_ring_with_a_narrow_gap_is_as_thick_as_its_wall(angle, gap):
    mask = drawn(
        lambda x, y: (abs(np.hypot(x, y) - 25) <= 3) & ((x < 0) | (abs(y) > gap / 2)), angle
    )
    assert measure(mask, (0.25, 0.25)).values["thickness"] == pytest.approx(6, rel=0.02)


def test_a_speck_does_not_lengthen_the_structure():
    mask = drawn(oval)
    mask[0, 0] = True
    found = measure(mask, (0.25, 0.25))
    assert found.values["length"] == pytest.approx(80, rel=0.003)
    assert found.pieces == 1 and not found.leaves_frame


def test_callipers_are_in_pixels_and_span_their_values():
    spacing = (0.2, 0.35)
    found = measure(drawn(lambda x, y: (abs(x) <= 35) & (abs(y) <= 3.5), 30, spacing), spacing)
    for name, (start, end) in found.callipers.items():
        assert np.linalg.norm((end - start) * spacing) == pytest.approx(found.values[name])
    assert found.callipers["thickness_middle"].mean(0) * spacing == pytest.approx([50, 50], abs=0.6)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(arrays(bool, st.tuples(st.integers(1, 14), st.integers(1, 14))).filter(np.any))
def test_any_mask_gives_finite_values(mask):
    values = measure(mask).values
    assert values["area"] == mask.sum()
    assert 0 < values["length"] <= math.hypot(*mask.shape)
    assert all(math.isfinite(value) and value >= 0 for value in values.values())
