"""Fit an ellipse to points, by the direct least squares of Halir and Flusser (1998).

scikit-image 0.26 has this fit too, but it fails with the complex eigenvalues of NumPy 2.6.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ellipe

Points = NDArray[np.float64]

_FEWEST_POINTS = 6


@dataclass(frozen=True)
class Ellipse:
    centre: Points
    #: Two rows, from the centre to an end of the long axis and of the short one.
    half_axes: Points

    @property
    def diameters(self) -> tuple[float, float]:
        long, short = 2 * np.linalg.norm(self.half_axes, axis=1)
        return float(long), float(short)

    @property
    def circumference(self) -> float:
        long, short = self.diameters
        return float(2 * long * ellipe(1 - (short / long) ** 2))

    def points(self, count: int = 90) -> Points:
        angles = np.linspace(0, 2 * np.pi, count)
        return np.asarray(self.centre + np.c_[np.cos(angles), np.sin(angles)] @ self.half_axes)


def fit_ellipse(points: Points) -> Ellipse | None:
    """Return None if the points are too few, or lie on a straight line."""
    if len(points) < _FEWEST_POINTS or np.linalg.matrix_rank(points - points[0], 1e-6) < 2:
        return None
    mean = points.mean(0)
    scale = (points - mean).std()
    x, y = ((points - mean) / scale).T
    squares, linear = np.c_[x * x, x * y, y * y], np.c_[x, y, np.ones_like(x)]
    to_linear = -np.linalg.lstsq(linear, squares, rcond=None)[0]
    residuals = squares + linear @ to_linear
    scatter = residuals.T @ residuals
    conics = np.linalg.eig(np.array([scatter[2] / 2, -scatter[1], scatter[0] / 2]))[1].real
    # Only one of the three conics is an ellipse, which has 4ac > b^2.
    conic = conics[:, np.argmax(4 * conics[0] * conics[2] - conics[1] ** 2)]
    (a, b, c), (d, e, f) = conic, to_linear @ conic
    if 4 * a * c - b * b < 1e-12:
        return None
    form = np.array([[a, b / 2], [b / 2, c]])
    centre = np.linalg.solve(form, [-d / 2, -e / 2])
    curvatures, directions = np.linalg.eigh(form / (centre @ form @ centre - f))
    return Ellipse(mean + scale * centre, scale * (directions / np.sqrt(curvatures)).T)
