"""Marching cubes that visit only the cells that a surface crosses. The cases are scikit-image's."""

from functools import cache

import numba
import numpy as np
from skimage.measure import marching_cubes

INSET = 1e-4
"""A vertex keeps this far from the ends of its edge, so that every face has some area."""


def march(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vertices, as indices into `values`, and faces. A cell with a NaN corner gives none."""
    cases, is_unknown = _corner_bits(values > 0), np.isnan(values)
    is_crossed = (cases > 0) & (cases < 255)
    if is_unknown.any():
        is_crossed &= _corner_bits(is_unknown) == 0
    cells, (edges, counts) = np.flatnonzero(is_crossed), _cases()
    cases = cases.take(cells)
    faces = np.empty((counts.take(cases).sum(), 3), np.int64)
    vertices = np.empty((faces.size, 3))
    lattice = np.ascontiguousarray(values, np.float32)
    return vertices[: _march(lattice, cells, cases, edges, counts, vertices, faces)].copy(), faces


def _corner_bits(flags: np.ndarray) -> np.ndarray:
    """A byte for each cell, with its corner (i, j, k) in bit 4i + 2j + k."""
    bits = flags.view(np.uint8)
    bits = bits[:-1] + bits[1:] * np.uint8(16)
    bits = bits[:, :-1] + bits[:, 1:] * np.uint8(4)
    return bits[..., :-1] + bits[..., 1:] * np.uint8(2)


@cache
def _cases() -> tuple[np.ndarray, np.ndarray]:
    """Each case's faces [256, 5, 3] as edges (i, j, k, axis), and how many faces it has."""
    edges, counts = np.zeros((256, 5, 3, 4), np.int64), np.zeros(256, np.int64)
    for case in range(1, 255):
        signs = (case >> np.arange(8) & 1).reshape(2, 2, 2) - 0.5
        middles, faces, _, _ = marching_cubes(signs, 0.0, method="lorensen")
        own = np.column_stack([np.floor(middles), (middles % 1).argmax(axis=1)])
        edges[case, : len(faces)], counts[case] = own[faces], len(faces)
    return edges, counts


@numba.njit(cache=True)
def _march(
    values: np.ndarray,
    cells: np.ndarray,
    cases: np.ndarray,
    edges: np.ndarray,
    counts: np.ndarray,
    vertices: np.ndarray,
    faces: np.ndarray,
) -> int:
    """Cells come in order, so two planes are enough to remember which edge has which vertex."""
    (_, size_y, size_z), face, made = values.shape, 0, 0
    known = np.full((2, size_y, size_z, 3), -1, np.int64)
    for n in range(len(cells)):
        column, k = divmod(cells[n], size_z - 1)
        (i, j), case = divmod(column, size_y - 1), cases[n]
        for f in range(counts[case]):
            for c in range(3):
                x, y = i + edges[case, f, c, 0], j + edges[case, f, c, 1]
                z, axis = k + edges[case, f, c, 2], edges[case, f, c, 3]
                vertex = known[x & 1, y, z, axis]
                if vertex < 0 or vertices[vertex, 0] < x:
                    here = values[x, y, z]
                    there = values[x + (axis == 0), y + (axis == 1), z + (axis == 2)]
                    vertices[made, 0], vertices[made, 1], vertices[made, 2] = x, y, z
                    vertices[made, axis] += min(max(here / (here - there), INSET), 1 - INSET)
                    known[x & 1, y, z, axis] = vertex = made
                    made += 1
                faces[face, c] = vertex
            face += 1
    return made
