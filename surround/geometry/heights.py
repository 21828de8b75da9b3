"""The heights that nuScenes' poses lack: on a hill, its stacked scans show many roads."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from surround.geometry.pose import Pose

CELL, REACH, MIN_CELLS = 0.5, 25.0, 30
"""Ground is compared cell by cell within reach of the car, where at least so many are shared."""
NEIGHBOURS = 3
PITCH_WEIGHT = 0.05
"""How far the car's pitch is trusted, beside a match of the ground."""
PLACE, OVERPASS = 10.0, 2.5
"""Metres. A square of this size is a place to come back to, but not if it is so much higher."""


class _Ground(NamedTuple):
    cells: np.ndarray
    heights: np.ndarray


def has_heights(poses: Sequence[Pose]) -> bool:
    return bool(np.ptp([pose.translation[2] for pose in poses]) > 1e-3)


def recover_heights(poses: Sequence[Pose], grounds: Iterable[np.ndarray]) -> np.ndarray:
    """How far to raise each world-from-ego pose of a drive. The first stays where it is.

    `grounds` are each frame's [P, 3] ego-frame points on the ground, which must come to agree.
    Frames that have none are placed by the car's pitch, which says how steeply it climbs.
    """
    positions = np.array([pose.translation for pose in poses])
    ups = np.array([pose.linear[:, 2] for pose in poses])
    ups, steps = ups[1:] + ups[:-1], np.diff(positions, axis=0)
    climbs = -np.vecdot(ups[:, :2], steps[:, :2]) / ups[:, 2].clip(min=0.5)
    guess = np.concatenate([[0], climbs.cumsum()])
    links = [(i, i + 1, climb, PITCH_WEIGHT) for i, climb in enumerate(climbs)]
    for earlier, later, rise in _matches(poses, grounds):
        if abs(rise - (guess[later] - guess[earlier])) < OVERPASS:
            links.append((earlier, later, rise, 1.0))
    if not links:
        return guess
    first, second, rises, weights = map(np.array, zip(*links, strict=True))
    pick = sparse.eye_array(len(poses), format="csr")
    terms = (sparse.diags_array(weights) @ (pick[second] - pick[first]))[:, 1:]
    return np.append(0, spsolve((terms.T @ terms).tocsc(), terms.T @ (weights * rises)))


def _matches(
    poses: Sequence[Pose], grounds: Iterable[np.ndarray]
) -> Iterator[tuple[int, int, float]]:
    """Pairs of frames that see the same ground, and how much higher the later one must be."""
    seen: list[tuple[int, _Ground]] = []
    first_visits: dict[tuple[float, ...], tuple[int, _Ground]] = {}
    for i, (pose, points) in enumerate(zip(poses, grounds, strict=True)):
        ground = _summarise(pose.apply(points[np.hypot(*points[:, :2].T) < REACH]))
        if len(ground.cells) < MIN_CELLS:
            continue
        visit = first_visits.setdefault(tuple(pose.translation[:2] // PLACE), (i, ground))
        for j, other in dict([*seen, visit]).items():
            _, ours, theirs = np.intersect1d(ground.cells, other.cells, True, return_indices=True)
            if j < i and len(ours) >= MIN_CELLS:
                yield j, i, float(np.median(other.heights[theirs] - ground.heights[ours]))
        seen = [*seen, (i, ground)][-NEIGHBOURS:]


def _summarise(points: np.ndarray) -> _Ground:
    x, y = np.floor(points[:, :2] / CELL).astype(np.int64).T
    cells, owner, counts = np.unique((x << 32) + y, return_inverse=True, return_counts=True)
    return _Ground(cells, np.bincount(owner, points[:, 2]) / counts)
