"""Find how a series' slices are stacked, and name any that is missing or doubled."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from wardround.core.errors import InputError
from wardround.imaging.dicom.tag_numbers import first_number, numbers
from wardround.imaging.volumes.regridding import ROUNDING, Stack, is_slight
from wardround.imaging.volumes.slice_gaps import (
    MISSING_RATIO,
    has_doubled_slice,
    has_room_for_slice,
)
from wardround.imaging.volumes.slice_headers import axes_of, file_of, name_of, position_of

# This many equal gaps in a row were meant by the scan's protocol.
_REGULAR_RUN = 3


class MissingSliceError(InputError):
    """The series has a gap that its protocol does not explain."""


def stack_of(source: Path, headers: Sequence[Dataset]) -> tuple[Stack, list[Dataset]]:
    """Return the stack, and the headers sorted along the slices' normal. Nothing is decoded."""
    _require_alike(source, headers)
    axes = axes_of(headers[0])
    if not np.allclose(axes @ axes.T, np.eye(3), atol=5e-3):
        raise InputError(f"{file_of(headers[0])}: ImageOrientationPatient is not two unit vectors.")
    ordered = sorted(headers, key=lambda header: position_of(header) @ axes[2])
    positions = np.array([position_of(header) for header in ordered])
    offsets = (positions - positions[0]) @ axes.T
    depths, gaps = offsets[:, 2], np.diff(offsets[:, 2])
    if has_doubled_slice(gaps):
        pair = _pair(ordered, int(gaps.argmin()))
        raise InputError(f"{source}: {pair} are the same slice. Remove one.")
    # PixelSpacing gives the distance between rows first.
    pixel = np.array(numbers(headers[0], "PixelSpacing"))[::-1]

    step, usual = float(gaps.mean()), np.quantile(gaps, 0.5, method="lower")
    even = step * np.arange(len(depths))
    if max(np.abs(gaps - usual).max(), np.abs(depths - even).max()) <= ROUNDING * step:
        depths = even
    else:
        step = _finest_step(source, ordered, gaps)

    # Some scanners report the couch's slight angle, but do not shift the slices by it.
    if not is_slight(np.hypot(*offsets[:, :2].T).max(), depths[-1], pixel.min()):
        astray = np.hypot(*(offsets - np.outer(offsets[:, 2] / depths[-1], offsets[-1]))[:, :2].T)
        if astray.max() > pixel.min() / 2:
            raise InputError(
                f"{source}: {name_of(ordered[int(astray.argmax())])} lies {astray.max():.1f} mm "
                "beside the line from the first slice to the last. Export one reconstruction."
            )
        length = float(np.linalg.norm(offsets[-1]))
        axes[2] = (positions[-1] - positions[0]) / length
        depths, step = depths * length / depths[-1], step * length / depths[-1]
    size = (int(headers[0].Columns), int(headers[0].Rows), len(headers))
    return Stack(size, positions[0], axes, (*pixel.tolist(), float(step)), depths), ordered


def _require_alike(source: Path, headers: Sequence[Dataset]) -> None:
    if len(headers) == 1:
        raise InputError(f"{source} holds a single slice. Expected the whole series.")
    for keyword in ("Rows", "Columns", "PixelSpacing", "ImageOrientationPatient"):
        first = np.array(numbers(headers[0], keyword))
        for header in headers:
            if np.abs(first - numbers(header, keyword)).max() > 1e-3:
                raise InputError(
                    f"{source}: {name_of(header)} and {name_of(headers[0])} differ in {keyword}, "
                    "so are not slices of one volume. Export the series again."
                )
    # A large enhanced image may be split into several files.
    parts, stated = len(set(map(file_of, headers))), headers[0].get("InConcatenationTotalNumber")
    if stated and parts < stated:
        raise MissingSliceError(
            f"{source} has {parts} of the series' {stated} files. Export the whole series."
        )


def _finest_step(source: Path, headers: Sequence[Dataset], gaps: NDArray[np.float64]) -> float:
    """Return the least regular distance of uneven slices. Raise if a slice is missing."""
    runs = _runs_of_equal(gaps)
    widths = [float(gaps[run].mean()) for run in runs]
    regular = [number for number, run in enumerate(runs) if len(run) >= _REGULAR_RUN]
    finest = min([widths[n] for n in regular] or [float(np.quantile(gaps, 0.5, method="lower"))])
    for number, (run, width) in enumerate(zip(runs, widths, strict=True)):
        before, after = [n for n in regular if n < number], [n for n in regular if n > number]
        nearest = before[-1:] + after[:1]
        usual = min([widths[n] for n in nearest] or [finest])
        if not has_room_for_slice(width, usual):
            continue
        slices = headers[run[0] : run[-1] + 2]
        thickness = _each(slices, "SliceThickness")
        has_holes = bool((gaps[run] > (1 + ROUNDING) * (thickness[1:] + thickness[:-1]) / 2).any())
        if number in regular:
            is_meant = not (has_holes and _skips_numbers(slices))
        else:
            # Where thin slices meet thick ones, the gap lies between their two distances.
            joins = nearest == [number - 1, number + 1] and len(run) == 1
            is_join = joins and width < max(widths[n] for n in nearest)
            thinnest = min(_each(headers, "SliceThickness"))
            are_thicker = bool(thickness.max() > MISSING_RATIO * thinnest)
            is_meant = is_join or (are_thicker and not has_holes)
        if not is_meant:
            raise MissingSliceError(
                f"{source}: {_pair(headers, run[0])} are {gaps[run[0]]:.2f} mm apart, and others "
                f"{usual:.2f} mm, so a slice is missing between them. Export the whole series."
            )
    return finest


def _runs_of_equal(gaps: NDArray[np.float64]) -> list[list[int]]:
    runs = [[0]]
    for index in range(1, len(gaps)):
        low, high = sorted((gaps[runs[-1][0]], gaps[index]))
        if high < 1.19 * low:  # 0.625 mm may be rounded to 0.6 and 0.7, but 2.5 and 3 differ
            runs[-1].append(index)
        else:
            runs.append([index])
    return runs


def _skips_numbers(slices: Sequence[Dataset]) -> bool:
    return bool((np.abs(np.diff(_each(slices, "InstanceNumber"))) > 1).all())


def _each(slices: Sequence[Dataset], keyword: str) -> NDArray[np.float64]:
    """Return each slice's number. One that is lacking is NaN, so no comparison with it holds."""
    return np.array([first_number(header, keyword) for header in slices], float)


def _pair(headers: Sequence[Dataset], index: int) -> str:
    return f"{name_of(headers[index])} and {name_of(headers[index + 1])}"
