"""Find the line that runs along the middle of a structure, from one tip to the other."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import ConvexHull
from skimage.graph import MCP_Geometric, route_through_array

Points = NDArray[np.float64]

#: The midline is returned as this many evenly spaced points.
POINTS = 91
# A structure that fills this much of its convex hull is straight enough for a straight midline.
_STRAIGHT_SOLIDITY = 0.93
# A bent structure is searched on a grid on which it is about this many cells thick.
_CELLS_ACROSS, _MOST_CELLS_ALONG = 9, 600
# A flat end's corners lie 1.41 radii from the centre of the last circle that fits into it.
_TIP_RADII = 1.7


def midline(outline: Points) -> Points:
    """Return the midline of a closed outline, from its left end, or its top if it is upright."""
    area = polygon_area(outline)
    is_straight = area >= _STRAIGHT_SOLIDITY * ConvexHull(outline).volume
    core = None if is_straight else _ridge(outline, area)
    if core is None:
        core = _principal_axis(outline)
    first, last = _tip(core[::-1], outline), _tip(core, outline)
    line = evenly_spaced(np.vstack([first, core, last]), POINTS)
    run = last - first
    return line if run[np.abs(run).argmax()] > 0 else line[::-1]


def polygon_area(outline: Points) -> float:
    return abs(float(_cross(outline, np.roll(outline, -1, 0)).sum())) / 2


def path_length(path: Points) -> float:
    return float(np.linalg.norm(np.diff(path, axis=0), axis=1).sum())


def evenly_spaced(path: Points, count: int) -> Points:
    along = np.r_[0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()]
    places = np.linspace(0, along[-1], count)
    return np.stack([np.interp(places, along, coordinate) for coordinate in path.T], 1)


def _cross(a: Points, b: Points) -> Points:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _principal_axis(outline: Points) -> Points:
    """Return a short piece of the long axis, at the centre of the area that the outline holds."""
    a = outline - outline.mean(0)
    b = np.roll(a, -1, 0)
    # Each edge spans a triangle with the origin, and a triangle's moments are known exactly.
    shares = _cross(a, b) / _cross(a, b).sum()
    centre = shares @ (a + b) / 3
    second = sum((p.T * shares) @ p for p in (a, b, a + b)) / 12 - np.outer(centre, centre)
    step = np.linalg.eigh(second)[1][:, -1] * np.ptp(a) / 1000
    return np.asarray(outline.mean(0) + centre + [-step, step])


def _ridge(outline: Points, area: float) -> Points | None:
    """Follow the points that are farthest from both sides. None if the structure is not long."""
    rough_thickness = 2 * area / path_length(outline)
    finest = np.ptp(outline, axis=0).max() / _MOST_CELLS_ALONG
    cell = max(rough_thickness / _CELLS_ACROSS, finest)
    inside, origin = _on_grid(outline, cell)
    # Coarse cells may bridge the gap of an open ring.
    while cell > finest and (ndimage.binary_fill_holes(inside) > inside).sum() > _CELLS_ACROSS**2:
        cell = max(cell / 2, finest)
        inside, origin = _on_grid(outline, cell)
    radii = ndimage.distance_transform_edt(inside)
    start = _farthest(inside, np.unravel_index(radii.argmax(), radii.shape))
    costs = np.where(inside, 1 / radii.clip(1) ** 4, np.inf)
    path = np.array(route_through_array(costs, start, _farthest(inside, start))[0])
    # Near each end, the path swerves into a corner. Leave that out.
    reach = _TIP_RADII * radii[tuple(path.T)]
    first = _last_near_start(path, reach)
    last = len(path) - 1 - _last_near_start(path[::-1], reach[::-1])
    if last - first < _CELLS_ACROSS:
        return None
    return origin + cell * _smoothed(path[first : last + 1].astype(float))


def _on_grid(outline: Points, cell: float) -> tuple[NDArray[np.bool_], Points]:
    """Return the cells inside the outline, by x and y, and where the first cell lies."""
    origin = outline.min(0) - 2 * cell
    corners = (outline - origin) / cell
    grid = Image.new("1", (corners.max(0)[::-1].astype(int) + 4).tolist())
    # With its outline, the polygon stays in one piece even where it is thinner than a cell.
    ImageDraw.Draw(grid).polygon(corners[:, ::-1].round().ravel().tolist(), 1, 1)
    return np.asarray(grid), origin


def _last_near_start(path: NDArray[np.intp], reach: Points) -> int:
    """The far end of an open ring is near its start too, but takes many steps to get to."""
    is_near = np.linalg.norm(path - path[0], axis=1) <= reach
    return int(np.flatnonzero(is_near & (np.arange(len(path)) <= 2 * reach)).max())


def _farthest(inside: NDArray[np.bool_], start: tuple[np.intp, ...]) -> tuple[np.intp, ...]:
    distances = MCP_Geometric(np.where(inside, 1.0, np.inf)).find_costs([start])[0]
    return np.unravel_index(np.nan_to_num(distances, posinf=-1).argmax(), distances.shape)


def _smoothed(path: Points) -> Points:
    """Remove the grid's steps, which would make the path up to 8% too long."""
    pad = _CELLS_ACROSS
    # Continue the path straight on, so that smoothing leaves its ends where they are.
    padded = np.pad(path, ((pad, pad), (0, 0)), "reflect", reflect_type="odd")
    return np.asarray(ndimage.gaussian_filter1d(padded, pad / 3, axis=0)[pad:-pad])


def _tip(core: Points, outline: Points) -> Points:
    """Continue the line straight on from its last point, until it meets the outline."""
    end = core[-1]
    direction = end - core[max(0, len(core) - _CELLS_ACROSS // 2 - 1)]
    a = outline - end
    b = np.roll(a, -1, 0)
    side_a, side_b = _cross(direction, a), _cross(direction, b)
    crosses = (side_a > 0) != (side_b > 0)
    distances = _cross(a, b)[crosses] / (side_b - side_a)[crosses]
    ahead = distances[distances > 0]
    return np.asarray(end + direction * (ahead.min() if len(ahead) else 0))
