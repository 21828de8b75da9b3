"""Synthetic drives to time things on."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
import torch

from surround.bench.timing import Size
from surround.data.frame import Frame
from surround.data.nuscenes import NuScenes
from surround.geometry import OCC3D_GRID, Rig, VoxelGrid
from surround.perception.runs import Run
from surround.perception.views import Shots, Views
from surround.synthetic.dataset import Towns

QUICK_RANGES = dict(x=(-8.0, 8.0, 0.8), y=(-8.0, 8.0, 0.8), z=(-1.0, 3.0, 0.8))
QUICK_GRID = VoxelGrid.from_ranges(**QUICK_RANGES)


@contextmanager
def drive(
    frames: int, quick: bool, sweeps: int = 0, image_size: Size = (18, 32)
) -> Iterator[NuScenes]:
    """In a folder of its own, which is removed afterwards."""
    grid, rig = QUICK_GRID if quick else OCC3D_GRID, Rig.like_nuscenes(*image_size)
    with tempfile.TemporaryDirectory() as scratch:
        towns = Towns(1, frames, seed=7, rig=rig, grid=grid, sweeps=sweeps)
        towns.write(Path(scratch, "data"), workers(quick))
        yield NuScenes(Path(scratch, "data"))


def filmed_drive(quick: bool) -> AbstractContextManager[NuScenes]:
    """With JPEGs of nuScenes' size, which hold about as many bytes as its own."""
    return (
        drive(2, quick, image_size=(72, 128)) if quick else drive(4, quick, image_size=(900, 1600))
    )


def run_on(config: str, scene: NuScenes, size: Size, quick: bool) -> Run:
    """A shipped config, to train and test on this drive. If `quick`, `tiny` stands in."""
    data = dict(train_split="all", val_split="all")
    options = dict(
        data_root=str(scene.root), data=data, image_size=size, wandb=dict(mode="disabled")
    )
    return Run.of("tiny", options | {"grid": QUICK_RANGES}) if quick else Run.of(config, options)


def blank_views(size: Size) -> Views:
    """Black images from a rig like nuScenes'."""
    cameras = Rig.like_nuscenes().cameras
    images = tuple(np.zeros((camera.height, camera.width, 3), np.uint8) for camera in cameras)
    return Shots.of([Frame(cameras, images)], size).views()


def workers(quick: bool) -> int:
    return 0 if quick else torch.get_num_threads()


def grid_of(dataset: NuScenes) -> VoxelGrid:
    occupancy = dataset.occupancy(0)
    assert occupancy is not None
    return occupancy.grid
