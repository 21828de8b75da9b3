"""A fine mesh of the SDF head's field, against querying the whole lattice."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt, gaussian_filter
from skimage.measure import marching_cubes
from torch import Tensor

from surround.bench.drives import drive
from surround.bench.timing import Bench, Row, milliseconds
from surround.classes import FREE, GROUND_LABELS
from surround.data.occupancy import Occupancy
from surround.geometry import VoxelGrid
from surround.mesh import Mesh, mesh_from_sdf
from surround.mesh.extract import PointFunction
from surround.perception.heads.sdf import Field, SdfHead

RESOLUTION = 0.1


def rows(bench: Bench) -> Iterator[Row]:
    """Each is timed once, and the row says how many of the baseline's faces ours has."""
    with drive(1, bench.quick) as scene:
        occupancy = scene.occupancy(0)
    assert occupancy is not None
    grid, field, meshes = occupancy.grid, _street_field(occupancy), []
    sdf, labels = (partial(_query, read) for read in (field.distance, field.labels))
    resolution = 4 * RESOLUTION if bench.quick else RESOLUTION
    mesh_from_sdf(sdf, labels, grid)  # so that Numba has compiled
    ours_ms = milliseconds(lambda: meshes.append(mesh_from_sdf(sdf, labels, grid, resolution)))
    fine = grid.with_voxel_size(resolution)
    dense_ms = milliseconds(lambda: meshes.append(_dense(sdf, labels, fine)))
    ours, dense = (len(mesh.faces) for mesh in meshes)
    baseline = f"the dense grid and scikit-image, {dense:,} faces"
    yield Row(f"SDF mesh at {resolution:g} m, {ours:,} faces", "cpu", ours_ms, baseline, dense_ms)


def _street_field(occupancy: Occupancy) -> Field:
    """The default head with random weights, whose volume holds the distances of a true street."""
    torch.manual_seed(0)
    grid, is_ground = occupancy.grid, np.isin(occupancy.semantics, GROUND_LABELS)
    solid = (occupancy.semantics < FREE) | np.logical_or.accumulate(is_ground[..., ::-1], 2)[
        ..., ::-1
    ]
    outside, inside = (distance_transform_edt(each, grid.voxel_size) for each in (~solid, solid))
    distance = gaussian_filter(
        outside - inside - np.where(solid, -0.5, 0.5) * grid.voxel_size[0], 0.4
    )
    head, volume = SdfHead(grid, grid, 1, 1), torch.randn(1, *grid.shape, 16)
    torch.nn.init.normal_(head.distance.weight, std=0.02)
    volume[0, ..., 0] = torch.from_numpy(distance)
    return Field(volume, head)


@torch.no_grad()
def _query(read: Callable[[Tensor, Tensor], Tensor], points: np.ndarray) -> np.ndarray:
    return read(
        torch.from_numpy(points).float(), torch.zeros(len(points), dtype=torch.long)
    ).numpy()


def _dense(sdf: PointFunction, labels: PointFunction, grid: VoxelGrid) -> Mesh:
    _, size_y, size_z = grid.shape
    planes = (grid.centers(np.s_[x : x + 1, :size_y, :size_z]) for x in range(grid.shape[0]))
    values = np.stack([sdf(plane.reshape(-1, 3)) for plane in planes]).reshape(grid.shape)
    indices, faces, _, _ = marching_cubes(values, 0.0, method="lorensen")
    vertices = grid.to_metres(indices + 0.5)
    return Mesh(vertices, faces, labels(vertices))
