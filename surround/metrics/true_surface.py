"""Exact distances between a predicted mesh and the true surface that the cameras see."""

from typing import NamedTuple

import numpy as np

from surround.classes import GROUND_LABELS
from surround.geometry import Camera, VoxelGrid
from surround.geometry.camera import patch_centers
from surround.mesh import Mesh
from surround.metrics.surface import F_SCORE_DISTANCE, f_score
from surround.metrics.tally import Tally
from surround.report import Scores

REACH = 20.0
COMPLETE_WITHIN = 0.4
BIN, BINS = 0.001, 5000
"""Distances are counted in millimetres, up to 5 m."""
SAMPLE_COLUMNS, FINE_COLUMNS = 48, 192
"""Rays across each image: to sample a surface, and to find which true faces are in sight."""
GROUPS = ("ground", "non_ground")


class Sight(NamedTuple):
    """The ground or the rest of a mesh, and where the cameras' rays first meet that part."""

    mesh: Mesh
    points: np.ndarray


def sights(
    mesh: Mesh, cameras: tuple[Camera, ...], grid: VoxelGrid, only_visible: bool = False
) -> list[Sight]:
    """One for each of `GROUPS`, by the mesh's own classes. Points are in reach and on the grid."""
    face, points = _first_hits(mesh, cameras, SAMPLE_COLUMNS)
    counts = grid.contains(points) & (np.hypot(*points[:, :2].T) < REACH)
    kept = np.full(len(mesh.faces), not only_visible)
    if only_visible:
        kept[face] = kept[_first_hits(mesh, cameras, FINE_COLUMNS)[0]] = True
    is_ground = np.isin(mesh.face_labels, GROUND_LABELS)
    return [
        Sight(mesh.with_faces(kept & part), points[counts & part[face]])
        for part in (is_ground, ~is_ground)
    ]


class TrueSurfaceScorer(Tally):
    def update(self, predicted: list[Sight], true: list[Sight]) -> None:
        counts = [
            (
                _histogram(theirs.mesh.distance(ours.points)),
                _histogram(ours.mesh.distance(theirs.points)),
            )
            for ours, theirs in zip(predicted, true, strict=True)
        ]
        self.add(counts=np.array(counts))

    def compute(self) -> Scores:
        counts = self.sums["counts"]
        groups = {name: _scores(*each) for name, each in zip(GROUPS, counts, strict=True)}
        return _scores(*counts.sum(0)) | groups | {"frames": self.frames}


def _first_hits(
    mesh: Mesh, cameras: tuple[Camera, ...], columns: int
) -> tuple[np.ndarray, np.ndarray]:
    faces, points = [], []
    for camera in cameras:
        small = camera.at_width(columns)
        origin = small.key_from_cam.translation
        rays = small.rays(patch_centers(small.height, columns))
        rays = rays[np.isfinite(rays[:, 0])]
        face, distance, *_ = mesh.cast(origin, rays)
        faces.append(face[face >= 0])
        points.append(origin + rays[face >= 0] * distance[face >= 0, None])
    return np.concatenate(faces), np.concatenate(points)


def _histogram(distances: np.ndarray) -> np.ndarray:
    return np.bincount((distances / BIN).clip(max=BINS).astype(int), minlength=BINS + 1)


def _scores(to_truth: np.ndarray, to_prediction: np.ndarray) -> Scores:
    def within(counts: np.ndarray, metres: float) -> float:
        return float(counts[: round(metres / BIN)].sum() / max(counts.sum(), 1))

    middle = np.searchsorted(to_truth.cumsum(), to_truth.sum() / 2)
    return {
        "median_distance": float((middle + 0.5) * BIN) if to_truth.any() else None,
        "completeness": within(to_prediction, COMPLETE_WITHIN),
        "f_score": f_score(*(within(each, F_SCORE_DISTANCE) for each in (to_truth, to_prediction))),
    }
