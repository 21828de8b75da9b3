"""Fewer faces, through Open3D."""

from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from surround.classes import GROUND_LABELS, ROAD
from surround.errors import InputError
from surround.mesh.mesh import Mesh
from surround.mesh.street import Street

LEAST_FACES = 12
BORDER_WEIGHT, TERRACE = 10.0, 1.0


def import_open3d() -> ModuleType:
    try:
        import open3d
    except ImportError as error:
        raise InputError(
            f"this needs Open3D, which does not load ({error}). Install surround-perception[open3d]"
            ", and on a server also libGL, libEGL and libusb"
        ) from None
    return open3d


def as_open3d(mesh: Mesh) -> Any:
    open3d = import_open3d()
    vertices, faces = np.array(mesh.vertices, order="C"), np.array(mesh.faces, np.int32, order="C")
    arrays = open3d.utility.Vector3dVector(vertices), open3d.utility.Vector3iVector(faces)
    return open3d.geometry.TriangleMesh(*arrays)


def simplify_street(street: Street, budget: int) -> Street:
    """Each body keeps its share of the faces, and what stands still gets the rest."""
    share = budget / max(street.face_count, 1)
    if share >= 1:
        return street
    fewer = street.map(
        lambda mesh: (
            mesh
            if mesh is street.still
            else simplify(mesh, max(int(share * len(mesh.faces)), LEAST_FACES))
        )
    )
    rest = max(budget - fewer.face_count + len(street.still.faces), LEAST_FACES)
    fewer = fewer.map(lambda mesh: simplify(mesh, rest) if mesh is street.still else mesh)
    if fewer.face_count > budget:
        raise InputError(f"this scene cannot be simplified to {budget:,} faces; allow more")
    return fewer


def simplify(mesh: Mesh, budget: int) -> Mesh:
    """By quadric error, to some of its own vertices.

    Meanwhile each class of ground lies at a height of its own, so that the road's edge is a crease.
    """
    if len(mesh.faces) <= budget:
        return mesh
    terrace = np.isin(mesh.labels, GROUND_LABELS) * (mesh.labels.astype(float) - ROAD)
    stepped = replace(mesh, vertices=mesh.vertices + np.outer(terrace, (0, 0, TERRACE)))
    fewer = as_open3d(stepped).simplify_quadric_decimation(budget, boundary_weight=BORDER_WEIGHT)
    faces = KDTree(stepped.vertices).query(np.array(fewer.vertices))[1][np.array(fewer.triangles)]
    return replace(mesh, faces=faces).part((faces != np.roll(faces, 1, axis=1)).all(axis=1))
