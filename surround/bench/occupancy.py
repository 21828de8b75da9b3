"""mIoU and RayIoU of one frame, against the ways in which the official scorers work."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surround.bench.timing import Bench, Row, race
from surround.classes import FREE
from surround.data.occupancy import Occupancy
from surround.geometry import OCC3D_GRID, Rig
from surround.metrics.occupancy import OccupancyScorer
from surround.metrics.rayiou import MAX_ORIGINS, THRESHOLDS, RayIouScorer, ray_fan
from surround.synthetic.sensors import Recording
from surround.synthetic.town import Town
from surround_ops.ray_cast import first_hits


def rows(bench: Bench) -> Iterator[Row]:
    repeats, town, rig = 1 if bench.quick else 30, Town([0], 1.0), Rig.like_nuscenes()
    truth, later = (Recording(town, rig, time_us).occupancy() for time_us in (0, 100_000))
    predicted = later.semantics
    ours = partial(OccupancyScorer().update, predicted, truth)
    yield race(
        "mIoU, masked and unmasked",
        ours,
        "mask and bincount",
        partial(_bincounts, predicted, truth),
        repeats,
    )

    track = rig.ego_from_lidar.translation + np.linspace(-35, 35, MAX_ORIGINS)[:, None] * (1, 0, 0)
    casts = [_cast(semantics, track) for semantics in (predicted, truth.semantics)]
    for device in bench.devices:
        ours = partial(RayIouScorer(device).update, predicted, truth, track)
        baseline = "official method, casting excluded"
        yield race(
            "RayIoU, casting included", ours, baseline, partial(_host_work, casts), repeats, device
        )


def _bincounts(predicted: np.ndarray, truth: Occupancy) -> None:
    classes = FREE + 1
    masked = predicted[truth.mask_camera], truth.semantics[truth.mask_camera]
    for said, true in (masked, (predicted.ravel(), truth.semantics.ravel())):
        known = (true >= 0) & (true < classes)
        np.bincount(
            classes * true[known].astype(int) + said[known].astype(int), minlength=classes**2
        )


class Cast(NamedTuple):
    """A grid, and for each origin its rays and what a GPU caster would have returned."""

    grid: Tensor
    starts: Tensor
    steps: Tensor
    indices: Tensor
    depths: Tensor


def _cast(semantics: np.ndarray, track: np.ndarray) -> Cast:
    grid, (starts, steps) = torch.from_numpy(semantics), ray_fan(track, OCC3D_GRID)
    voxel, _, depths = first_hits(grid < FREE, starts, steps)
    indices = torch.stack(torch.unravel_index(voxel, grid.shape), 1).float()
    return Cast(
        grid, *(x.unflatten(0, (MAX_ORIGINS, -1)) for x in (starts, steps, indices, depths.float()))
    )


def _host_work(casts: list[Cast]) -> None:
    """The steps that SparseOcc's scorer takes outside its ray caster."""
    said, true = map(_labelled_rays, casts)
    said, true = (rays[true[:, 0] != FREE] for rays in (said, true))
    for threshold in THRESHOLDS:
        is_close = np.abs(said[:, 1] - true[:, 1]) < threshold
        for label in range(FREE + 1):
            is_said, is_true = said[:, 0] == label, true[:, 0] == label
            is_said.sum(), is_true.sum(), (is_said & is_true & is_close).sum()


def _labelled_rays(cast: Cast) -> np.ndarray:
    """Lay the grid out for the caster; then, by origin, scale the rays and read off the hits."""
    solid, rays = cast.grid.clone(), []
    solid[cast.grid < FREE], solid[cast.grid == FREE] = 1, 0
    solid.permute(2, 1, 0).contiguous().float()
    for starts, steps, indices, depths in zip(*cast[1:], strict=True):
        ends, is_real = OCC3D_GRID.to_voxels(starts + steps).float(), np.zeros(len(steps)) == 0
        beams = ends.numpy()[is_real] - starts.numpy()
        (
            starts.numpy()
            + beams / np.linalg.norm(beams, axis=1, keepdims=True) * depths.numpy()[:, None]
        )
        rays.append(torch.stack([cast.grid[*indices.int().T].float(), depths], 1))
    return torch.cat(rays).numpy()
