"""Painted solids: the few primitives from which everything in a town is built."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
import trimesh
from numpy.typing import ArrayLike

from surround.classes import OCCUPANCY_CLASSES
from surround.geometry.pose import transform_points
from surround.mesh import Mesh

Solid = tuple[np.ndarray, np.ndarray]
"""Vertices [V, 3] and faces [F, 3] of a closed surface."""
Span = tuple[float, float]


class Pattern(IntEnum):
    PLAIN = 0
    ROUGH = 1
    ROAD = 2
    TILES = 3
    WINDOWS = 4
    STRIPES = 5
    LAMP = 6


class Paint(NamedTuple):
    """An sRGB colour from 0 to 1, under a pattern that repeats every `size` metres."""

    red: float
    green: float
    blue: float
    pattern: int = Pattern.PLAIN
    size: float = 1.0

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        pattern: Pattern = Pattern.PLAIN,
        size: Span = (0.5, 1.5),
        hue: Span = (0, 1),
        saturation: Span = (0, 0.8),
        value: Span = (0.2, 0.95),
    ) -> Paint:
        """The ranges of different classes overlap, so that a colour does not name a class."""
        color = rng.uniform(*hue) % 1, rng.uniform(*saturation), rng.uniform(*value)
        return cls(*colorsys.hsv_to_rgb(*color), pattern, rng.uniform(*size))


@dataclass(frozen=True, eq=False)
class Shape:
    """A mesh with a `Paint` on each face [F, 5]. Patterns follow `texture` [V, 3] as it moves."""

    mesh: Mesh
    paint: np.ndarray
    texture: np.ndarray

    @classmethod
    def of(cls, name: str, parts: Sequence[tuple[Solid, Paint]]) -> Shape:
        """A thing of one class, centred over the origin."""
        label = OCCUPANCY_CLASSES.index(name)
        mesh = Mesh.join([Mesh(v, f, np.full(len(v), label, np.uint8)) for (v, f), _ in parts])
        mesh.vertices[:, :2] -= (mesh.vertices.min(axis=0) + mesh.vertices.max(axis=0))[:2] / 2
        paint = np.array([paint for _, paint in parts], np.float32)
        return cls(mesh, paint.repeat([len(f) for (_, f), _ in parts], axis=0), mesh.vertices)

    @classmethod
    def join(cls, shapes: Sequence[Shape]) -> Shape:
        return cls(
            Mesh.join([shape.mesh for shape in shapes]),
            np.concatenate([shape.paint for shape in shapes]),
            np.concatenate([shape.texture for shape in shapes]),
        )

    @property
    def label(self) -> int:
        return int(self.mesh.labels[0])

    @property
    def size(self) -> np.ndarray:
        """Length, width, and height above the ground."""
        return self.mesh.vertices.max(axis=0) * (2, 2, 1)

    def placed(self, matrix: np.ndarray) -> Shape:
        vertices = transform_points(matrix, self.mesh.vertices)
        return Shape(Mesh(vertices, self.mesh.faces, self.mesh.labels), self.paint, self.texture)


def block(x: Span, width: float, z: Span, inset: tuple[float, ...] = (0, 0, 0)) -> Solid:
    """A box astride the x axis, whose top is `inset` at the back, at the front and at the sides."""
    rings = (*x, width / 2, z[0]), (x[0] + inset[0], x[1] - inset[1], width / 2 - inset[2], z[1])
    corners = [
        (along, side * half, height)
        for back, front, half, height in rings
        for along, side in ((back, -1), (front, -1), (front, 1), (back, 1))
    ]
    return np.array(corners, float), _prism_faces(4)


def rod(start: ArrayLike, end: ArrayLike, radius: float | Span, sides: int = 4) -> Solid:
    """A prism between two points. It tapers if it is given two radii."""
    ends = np.array([start, end], float)
    x, y, z = ends[1] - ends[0]
    one = np.array([1, 0, 0] if x == z == 0 else [z, 0, -x])
    other = np.array([y * one[2], z * one[0] - x * one[2], -y * one[0]])
    ring = _circle(sides) @ [one / np.sqrt(one @ one), other / np.sqrt(other @ other)]
    vertices = ends[:, None] + np.reshape(radius, (-1, 1, 1)) * ring
    return vertices.reshape(-1, 3), _prism_faces(sides)


def ball(center: ArrayLike, radii: ArrayLike, rng: np.random.Generator | None = None) -> Solid:
    """An ellipsoid of 20 faces, or with `rng`, a lumpy one of 80."""
    vertices, faces = _sphere(subdivisions=int(rng is not None))
    lumps = 1 if rng is None else rng.uniform(0.88, 1.12, (len(vertices), 1))
    return vertices * lumps * np.array(radii) + np.array(center), faces


@cache
def _circle(sides: int) -> np.ndarray:
    angles = 2 * np.pi * np.arange(sides) / sides
    return np.stack([np.cos(angles), np.sin(angles)], 1)


@cache
def _prism_faces(sides: int) -> np.ndarray:
    """For two rings that run anticlockwise, seen from beyond the second."""
    edges = [(i, (i + 1) % sides) for i in range(sides)]
    walls = [face for a, b in edges for face in ((a, b, sides + b), (a, sides + b, sides + a))]
    caps = [face for a, b in edges[1:-1] for face in ((0, b, a), (sides, sides + a, sides + b))]
    return np.array(walls + caps)


@cache
def _sphere(subdivisions: int) -> Solid:
    sphere = trimesh.creation.icosphere(subdivisions)
    return np.array(sphere.vertices), np.array(sphere.faces)
