"""Sizes at which a training step takes a tenth of a second, and helpers that tests share."""

import json

import numpy as np

from surround.data.occupancy import Occupancy
from surround.geometry import Rig, VoxelGrid

RANGES = dict(x=(-12.8, 16.0, 0.8), y=(-9.6, 9.6, 0.8), z=(-1.2, 3.6, 0.8))
GRID = VoxelGrid.from_ranges(**RANGES)
FINE_GRID = VoxelGrid.from_ranges((-24, 24, 0.4), (-24, 24, 0.4), (-1, 3.8, 0.4))
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMALL = {
    "grid": RANGES,
    "image_size": (32, 64),
    "model.depth_bins.far": 21.0,
    "model.temporal.frames": 3,
    "model.heads.detection": dict(min_score=0.01, max_boxes=50),
    "sandwich": dict(points=256, voxels=384),
    "train_cfg": dict(max_iters=2, val_interval=0, log_interval=1),
}


def ring_of_cameras(height=99, width=176):
    return Rig.like_nuscenes(height, width).cameras


def edit_table(root, table, change):
    """Apply `change` to a table's list of records, in place."""
    (path,) = root.glob(f"*/{table}.json")
    records = json.loads(path.read_text())
    change(records)
    path.write_text(json.dumps(records))
    return path


def keep_rows(root, table, keep):
    def drop_others(records):
        records[:] = filter(keep, records)

    edit_table(root, table, drop_others)


def labelled(semantics, mask=None, grid=None):
    semantics = np.asarray(semantics, np.uint8)
    grid = grid or VoxelGrid((0, 0, 0), (1, 1, 1), semantics.shape)
    mask = np.ones(semantics.shape, bool) if mask is None else np.reshape(mask, semantics.shape)
    return Occupancy(grid, semantics, mask, mask)


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def steps_in(folder):
    return path.read_bytes().count(b"\n") if (path := folder / "log.jsonl").exists() else 0
