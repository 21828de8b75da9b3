"""Finding what has moved without a box: a scan at another time sees straight through it."""

import numpy as np
from scipy.ndimage import minimum_filter
from scipy.spatial import KDTree

from surround.data.scan import Scan

AZIMUTHS, ELEVATIONS = 360, 120
"""Cells of 1 by 1.5 degrees, each of which holds a beam or more of a 32-beam LiDAR."""
CLEARANCE = 0.5
"""Metres by which every beam around a point must pass it."""
REACH = 30.0
"""Further off, the beams may all pass to the sides of a pole."""
FOOT = np.array([0.2, 0.2, 0.4])
"""Half the size of the space under a point that counts as its foot."""


def is_beneath(points: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """The foot of what has moved is never seen through: the beam below it meets the ground."""
    tree = KDTree(moved / FOOT - (0, 0, 1), balanced_tree=False)
    return tree.query(points / FOOT, p=np.inf, distance_upper_bound=1)[0] < np.inf


class OpenSpace:
    """How far one scan saw in each direction."""

    def __init__(self, scan: Scan) -> None:
        self.origin = scan.origin
        cells, ranges = self._polar(scan.points)
        nearest = np.full((AZIMUTHS, ELEVATIONS), np.inf, np.float32)
        np.minimum.at(nearest.reshape(-1), cells, ranges)
        # No return means sky only above some return, and no higher than the sensor looks.
        has_return = np.isfinite(nearest)
        top = np.flatnonzero(has_return.any(axis=0)).max(initial=0)
        is_over_return = np.logical_or.accumulate(has_return, axis=1)
        nearest[~is_over_return] = nearest[:, top + 1 :] = 0
        self.free_to = minimum_filter(nearest, 3, mode=("wrap", "nearest")).ravel()

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which [P, 3] points, in the scan's frame, it saw to be empty."""
        cells, ranges = self._polar(points)
        return (ranges < REACH) & (ranges + CLEARANCE < self.free_to[cells])

    def _polar(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, z = (points - self.origin).astype(np.float32).T
        level = np.sqrt(x * x + y * y)
        column = ((np.arctan2(y, x) / (2 * np.pi) + 0.5) * AZIMUTHS).astype(int) % AZIMUTHS
        row = ((np.arctan2(z, level) / np.pi + 0.5) * ELEVATIONS).astype(int)
        return column * ELEVATIONS + row.clip(0, ELEVATIONS - 1), np.sqrt(level * level + z * z)
