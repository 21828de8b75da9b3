"""Planes through the returns that are nearest to one another in direction, in Numba."""

import math

import numba
import numpy as np

FLATNESS = 0.05
"""A patch is flat if its variance across the plane is under this share of the lesser within it."""


def plane_normals(
    points: np.ndarray, beams: np.ndarray, rows: np.ndarray, count: int
) -> np.ndarray:
    """[R, 3] for the `count` points whose unit `beams` are nearest each row's; NaN unless flat."""
    side = max(math.isqrt(len(points)), 1)
    elevation = np.arcsin(beams[:, 2].clip(-1, 1).astype(np.float32))
    azimuth = np.arctan2(*beams.T[1::-1].astype(np.float32))
    band, sector = _band(elevation, side), _sector(azimuth, side) % (2 * side)
    cells = (band * 2 * side + sector).astype(np.min_scalar_type(2 * side**2))
    order = cells.argsort(kind="stable")
    starts = np.append(0, np.bincount(cells, minlength=2 * side**2).cumsum())
    turns, normals = cells[rows].argsort(kind="stable"), np.empty((len(rows), 3))
    asked = np.column_stack([beams[rows[turns]], elevation[rows[turns]], azimuth[rows[turns]]])
    sorted_points, sorted_beams = (np.ascontiguousarray(x.take(order, 0)) for x in (points, beams))
    normals[turns] = _fit_each(sorted_points, sorted_beams, starts, side, asked, count)
    return normals


@numba.vectorize(cache=True)
def _band(elevation: float, side: int) -> int:
    return min(max(int((elevation / math.pi + 0.5) * side), 0), side - 1)


@numba.vectorize(cache=True)
def _sector(azimuth: float, side: int) -> int:
    return math.floor(azimuth / math.pi * side)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _fit_each(
    points: np.ndarray,
    beams: np.ndarray,
    starts: np.ndarray,
    side: int,
    asked: np.ndarray,
    count: int,
) -> np.ndarray:
    """Searches a cap of the sphere that grows until it holds enough, from the last one's size."""
    normals, reach, worst = np.empty((len(asked), 3)), 2 / side, 0
    chords, nearest = np.empty(count), np.empty(count, np.int64)
    for i in range(len(asked)):
        x, y, z, elevation, azimuth = asked[i]
        while True:
            found, limit, angle = 0, reach**2, reach * (1 + reach**2) + 1e-3  # at least the arc
            width = angle / math.cos(min(abs(elevation) + angle, math.pi / 2))
            first = _sector(azimuth - min(width, math.pi), side)
            sectors = min(_sector(azimuth + min(width, math.pi), side) + 1 - first, 2 * side)
            first %= 2 * side
            for band in range(_band(elevation - angle, side), _band(elevation + angle, side) + 1):
                for lap in range(1 + (first + sectors > 2 * side)):  # across the seam, a second
                    lower, upper = (
                        (0, first + sectors - 2 * side) if lap else (first, first + sectors)
                    )
                    row = band * 2 * side
                    for j in range(starts[row + lower], starts[row + min(upper, 2 * side)]):
                        other = np.uint64(j)
                        chord = (beams[other, 0] - x) ** 2 + (beams[other, 1] - y) ** 2
                        chord += (beams[other, 2] - z) ** 2
                        if chord < limit:
                            at, found = found if found < count else worst, min(found + 1, count)
                            chords[at], nearest[at] = chord, j
                            if found == count:
                                worst, limit = _largest(chords)
            if found == count:
                break
            reach *= 1.5
        reach = 1.1 * math.sqrt(limit) + 1e-4
        normals[i, 0], normals[i, 1], normals[i, 2] = _normal(points, nearest)
    return normals


@numba.njit(inline="always")
def _largest(values: np.ndarray) -> tuple[int, float]:
    at, largest = 0, values[0]
    for i in range(1, len(values)):
        at, largest = i if values[i] > largest else at, max(values[i], largest)
    return at, largest


@numba.njit(inline="always")
def _normal(points: np.ndarray, rows: np.ndarray) -> tuple[float, float, float]:
    """The covariance's least eigenvector, from the roots of its cubic."""
    mx = my = mz = xx = yy = zz = xy = xz = yz = 0.0
    for row in rows:
        mx, my, mz = mx + points[row, 0], my + points[row, 1], mz + points[row, 2]
    mx, my, mz = mx / len(rows), my / len(rows), mz / len(rows)
    for row in rows:
        x, y, z = points[row, 0] - mx, points[row, 1] - my, points[row, 2] - mz
        xx = xx + x * x
        yy = yy + y * y
        zz = zz + z * z
        xy = xy + x * y
        xz = xz + x * z
        yz = yz + y * z
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    phase = math.acos(min(max(determinant / (2 * spread**3), -1.0), 1.0)) / 3
    least = mean + 2 * spread * math.cos(phase + 2 * math.pi / 3)
    middle = 3 * mean - least - (mean + 2 * spread * math.cos(phase))
    if not (least < FLATNESS * middle and middle > 1e-6 * mean):  # a line has no normal
        return math.nan, math.nan, math.nan
    # Each column of the shifted matrix's adjugate is a multiple of it; take the longest.
    a, b, c = xx - least, yy - least, zz - least
    aa, bb, cc = b * c - yz * yz, a * c - xz * xz, a * b - xy * xy
    ab, ac, bc = xz * yz - xy * c, xy * yz - xz * b, xy * xz - a * yz
    x, y, z = (aa, ab, ac) if aa >= max(bb, cc) else (ab, bb, bc) if bb >= cc else (ac, bc, cc)
    length = math.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length
