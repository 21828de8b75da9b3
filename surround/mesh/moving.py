"""A scene in motion: a mesh that stands still, and rigid bodies on their tracks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from surround.files import atomic_path, open_arrays
from surround.geometry import Camera, Tracks
from surround.mesh.mesh import Mesh
from surround.mesh.raster import rasterize
from surround.mesh.rays import Hits

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class MovingMesh:
    """`still` is in the world frame. Each vertex of `bodies` is in the frame of its `owner` [V].

    Faces are numbered through `still` and then through `bodies`.
    """

    still: Mesh
    bodies: Mesh
    owner: np.ndarray
    tracks: Tracks

    def at(self, time_us: int, shown: np.ndarray | None = None) -> Moment:
        """The scene at one time. `shown` [N] leaves out bodies, which makes casting quicker."""
        is_kept = np.ones(len(self.owner), bool) if shown is None else shown[self.owner]
        kept = np.flatnonzero(is_kept)
        faces = np.flatnonzero(is_kept[self.bodies.faces[:, 0]])
        vertices = _moved(self.tracks.at(time_us), self.owner[kept], self.bodies.vertices[kept])
        renumbered = (np.cumsum(is_kept) - 1)[self.bodies.faces[faces]]
        placed = Mesh(vertices, renumbered, self.bodies.labels[kept])
        return Moment(self.still, placed, faces + len(self.still.faces))

    def carried(self, points: np.ndarray, face: np.ndarray, from_us: int, to_us: int) -> np.ndarray:
        """Where [P, 3] points that lie on these faces at one time are at another."""
        rows = np.flatnonzero(face >= len(self.still.faces))
        owner = self.owner[self.bodies.faces[face[rows] - len(self.still.faces), 0]]
        later_from_now = self.tracks.at(to_us) @ np.linalg.inv(self.tracks.at(from_us))
        points = points.copy()
        points[rows] = _moved(later_from_now, owner, points[rows])
        return points

    @cached_property
    def face_labels(self) -> np.ndarray:
        return np.concatenate([self.still.face_labels, self.bodies.face_labels])

    def save(self, path: Path) -> None:
        meshes = {
            f"{name}_{key}": getattr(mesh, key).astype(kind)
            for name, mesh in (("still", self.still), ("bodies", self.bodies))
            for key, kind in (("vertices", "f4"), ("faces", "i4"), ("labels", "u1"))
        }
        arrays = meshes | vars(self.tracks) | {"owner": self.owner.astype("i4")}
        with atomic_path(path) as draft:
            np.savez(draft, format_version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path) -> MovingMesh:
        with open_arrays(path, "true mesh", FORMAT_VERSION) as arrays:
            still, bodies = (
                Mesh.checked(*(arrays[f"{name}_{key}"] for key in ("vertices", "faces", "labels")))
                for name in ("still", "bodies")
            )
            tracks = Tracks(*(arrays[key] for key in ("times_us", "position", "quaternion")))
            owner = arrays["owner"]
            if not np.allclose(np.linalg.norm(tracks.quaternion, axis=-1), 1, atol=0.01):
                raise ValueError("a quaternion is not of unit length")
            if owner.shape != bodies.labels.shape or not np.isin(owner, range(len(tracks))).all():
                raise ValueError("each vertex of a body needs an owner among the tracks")
            return cls(still, bodies, owner, tracks)


@dataclass(frozen=True, eq=False)
class Moment:
    """A `MovingMesh` at one time. Only the few `placed` faces need a new search tree.

    Attributes:
        numbers: the number that each face of `placed` has in the whole.
    """

    still: Mesh
    placed: Mesh
    numbers: np.ndarray

    @cached_property
    def mesh(self) -> Mesh:
        return Mesh.join([self.still, self.placed])

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> Hits:
        return self._nearer(*(mesh.cast(origins, directions) for mesh in (self.still, self.placed)))

    def rasterize(self, camera: Camera) -> Hits:
        return self._nearer(rasterize(self.still, camera), rasterize(self.placed, camera))

    def _nearer(self, hits: Hits, others: Hits) -> Hits:
        nearer = np.flatnonzero(others.distance < hits.distance)
        for own, other in zip(hits, others, strict=True):
            own[nearer] = other[nearer]
        hits.face[nearer] = self.numbers[others.face[nearer]]
        return hits

    def blocks(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        rays = origins, directions
        return self.still.caster.blocks(*rays) | self.placed.caster.blocks(*rays)


def _moved(matrices: np.ndarray, owner: np.ndarray, points: np.ndarray) -> np.ndarray:
    chosen = matrices[owner]
    return np.einsum("pij,pj->pi", chosen[:, :3, :3], points) + chosen[:, :3, 3]
