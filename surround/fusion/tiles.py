"""The weighted mean of many fields on one lattice, kept only where there is a surface."""

import itertools
from typing import NamedTuple

import numba
import numpy as np
from scipy.spatial import KDTree

from surround.classes import FREE, OTHERS
from surround.geometry import VoxelGrid
from surround.geometry.boxes import CORNER_SIGNS
from surround.geometry.pose import transform_points
from surround.mesh import Mesh
from surround.mesh.extract import zero_level

CELLS = 16
"""Along a tile's side. It has a point more than that, so each can be meshed by itself."""
TOTAL, WEIGHT, LABEL, LEAD = range(4)
"""A tile's channels. `LEAD` is the weight by which its label is ahead in the vote."""

Key = tuple[int, ...]


class Volume(NamedTuple):
    """[X, Y, Z] arrays at a grid's voxel centres. `values` are negative inside.

    A label of `FREE` casts no vote.
    """

    grid: VoxelGrid
    values: np.ndarray
    weights: np.ndarray
    labels: np.ndarray


class Tiles:
    """Lattice point (i, j, k) is at `step` times that. Tiles are [17, 17, 17, 4] float32."""

    def __init__(self, step: float) -> None:
        self.step = step
        self.tiles: dict[Key, np.ndarray] = {}
        self._in_reach: set[Key] = set()

    def add(self, volume: Volume, world_from_grid: np.ndarray) -> None:
        """Tiles without a surface are dropped as soon as a volume does not reach them."""
        grid, side = volume.grid, CELLS * self.step
        from_world = np.linalg.inv(world_from_grid)[:3]
        from_lattice = from_world * (self.step, self.step, self.step, 1)
        from_lattice[:, 3] -= grid.lower
        from_lattice /= np.array(grid.voxel_size)[:, None]
        corners = np.where(CORNER_SIGNS < 0, grid.lower, grid.upper)
        corners = transform_points(world_from_grid, corners)
        first, last = (np.floor(each(corners, 0) / side).astype(int) for each in (np.min, np.max))
        fields = np.stack([volume.values * volume.weights, volume.weights], -1).astype(np.float32)
        labels, reached = np.ascontiguousarray(volume.labels, np.uint8), set()
        for key in itertools.product(*map(range, first.tolist(), (last + 1).tolist())):
            tile = self.tiles[key] if key in self.tiles else _new_tile()
            if _add(tile, CELLS * np.array(key), from_lattice, fields, labels):
                self.tiles[key] = tile
                reached.add(key)
        for key in self._in_reach - reached:
            if not (self.tiles[key][..., TOTAL] < 0).any():
                del self.tiles[key]
        self._in_reach = reached

    def tile(self, key: Key) -> tuple[np.ndarray, np.ndarray]:
        """A tile to change, made if need be, and its points [17, 17, 17, 3]."""
        indices = np.moveaxis(np.indices((CELLS + 1,) * 3), 0, -1) + CELLS * np.array(key)
        return self.tiles.setdefault(key, _new_tile()), indices * self.step

    def mesh(self) -> Mesh:
        with np.errstate(invalid="ignore"):
            indices, faces = zero_level(
                (CELLS * np.array(key), tile[..., TOTAL] / tile[..., WEIGHT])
                for key, tile in self.tiles.items()
            )
        labels = self._labels(indices)
        is_named = labels < FREE
        if is_named.any() and not is_named.all():
            _, nearest = KDTree(indices[is_named]).query(indices[~is_named])
            labels[~is_named] = labels[is_named][nearest]
        return Mesh(indices * self.step, faces, np.where(labels < FREE, labels, OTHERS))

    def _labels(self, indices: np.ndarray) -> np.ndarray:
        """At the lattice point nearest to each vertex, from any tile that holds it."""
        nearest, labels = np.rint(indices).astype(int), np.zeros(len(indices), np.uint8)
        rows = np.arange(len(indices))
        for back in (CORNER_SIGNS > 0).astype(int):
            is_left = np.ones(len(rows), bool)
            for key, group in rows_by_key((nearest[rows] - back) // CELLS).items():
                if (tile := self.tiles.get(key)) is not None:
                    within = nearest[rows[group]] - CELLS * np.array(key)
                    labels[rows[group]], is_left[group] = tile[*within.T, LABEL], False
            rows = rows[is_left]
        return labels


def rows_by_key(keys: np.ndarray) -> dict[Key, np.ndarray]:
    """Which rows of an [N, D] integer array hold each of its keys."""
    order = np.lexsort(keys.T)
    groups = np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1)
    return {tuple(keys[group[0]].tolist()): group for group in groups if len(group)}


def _new_tile() -> np.ndarray:
    tile = np.zeros((CELLS + 1, CELLS + 1, CELLS + 1, 4), np.float32)
    tile[..., LABEL] = FREE
    return tile


@numba.njit(cache=True, fastmath=True)
def _add(
    tile: np.ndarray, corner: np.ndarray, matrix: np.ndarray, fields: np.ndarray, labels: np.ndarray
) -> bool:
    """Adds the interpolated `fields` at each point. Says whether any of them had weight."""
    (size_x, size_y, size_z), is_reached = labels.shape, False
    for i, j, k in np.ndindex(tile.shape[:3]):
        a, b, c = corner[0] + i, corner[1] + j, corner[2] + k
        z = matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c + matrix[2, 3] - 0.5
        x = matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c + matrix[0, 3] - 0.5
        y = matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c + matrix[1, 3] - 0.5
        if not (0 <= z < size_z - 1 and 0 <= x < size_x - 1 and 0 <= y < size_y - 1):
            continue
        u, v, w, total, weight = int(x), int(y), int(z), 0.0, 0.0
        for n in range(8):
            p, q, r = u + (n >> 2), v + (n >> 1 & 1), w + (n & 1)
            share = (1 - abs(x - p)) * (1 - abs(y - q)) * (1 - abs(z - r))
            total += share * fields[p, q, r, 0]
            weight += share * fields[p, q, r, 1]
        if weight <= 0:
            continue
        tile[i, j, k, TOTAL] += total
        tile[i, j, k, WEIGHT] += weight
        is_reached, label = True, labels[int(x + 0.5), int(y + 0.5), int(z + 0.5)]
        if label < FREE:  # Boyer and Moore's majority vote, with weights
            lead = tile[i, j, k, LEAD] + (weight if label == tile[i, j, k, LABEL] else -weight)
            tile[i, j, k, LEAD] = abs(lead)
            if lead < 0:
                tile[i, j, k, LABEL] = label
    return is_reached
