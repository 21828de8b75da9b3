"""Fusing a scene's frames into a street."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from surround.data.drive import Drive
from surround.data.nuscenes import NuScenes
from surround.fusion.route import Route
from surround.fusion.tiles import Tiles
from surround.fusion.volumes import Volumes, volumes_of
from surround.geometry import Boxes, Pose, VoxelGrid
from surround.geometry.linking import moving_tracks
from surround.memory import require_memory
from surround.mesh import Mesh, mesh_from_boxes
from surround.mesh.extract import require_resolution
from surround.mesh.street import Body, Street
from surround.sources import Source

NOTHING = Volumes(None, None, [])
BYTES_PER_POINT = 100
"""For each lattice point of a frame's grid: two sets of tiles, which reach beyond it."""


def fuse(scene: NuScenes, source: Source, resolution: float | None = None) -> Street:
    """On a lattice of `resolution` metres: by default, the grids' voxel size.

    A frame without voxels gives only its boxes, all as bodies.
    """
    scene.require_poses("fusing a drive")
    drive, frames = Drive(scene), [boxes or Boxes.none() for boxes in source.boxes(scene)]
    origin = drive.poses[0].translation
    poses = [Pose.from_yaw(0, -origin) @ pose for pose in drive.poses]
    ego, first = np.array([pose.matrix for pose in poses]), source.snapshot(scene, 0, None)
    step = resolution or min(first.grid.voxel_size)
    _require_room(first.grid, ego, step)
    placed = [boxes.transformed(pose) for boxes, pose in zip(frames, poses, strict=True)]
    moving = moving_tracks(placed, first.is_predicted)

    sheet, solids = Tiles(step), Tiles(step)
    shapes: dict[int, Tiles] = defaultdict(lambda: Tiles(min(step, min(first.grid.voxel_size) / 2)))
    sightings: dict[int, dict[int, Boxes]] = defaultdict(dict)
    for i in tqdm(range(len(scene)), "fuse", unit="frame", leave=False):
        snapshot = source.snapshot(scene, i, None) if i else first
        has_voxels = snapshot.occupancy is not None
        moves = np.isin(frames[i].track, moving) | (not has_voxels)
        movers, parked = frames[i][moves], frames[i][~moves]
        volumes = volumes_of(snapshot, scene.cameras(i), movers, parked) if has_voxels else NOTHING
        for tiles, volume in ((sheet, volumes.sheet), (solids, volumes.solids)):
            if volume is not None:
                tiles.add(volume, ego[i])
        in_street = movers.transformed(poses[i])
        for n, (track, box_from_key) in enumerate(
            zip(movers.track.tolist(), np.linalg.inv(movers.matrices), strict=True)
        ):
            sightings[track][i] = in_street[n : n + 1]
            if has_voxels and volumes.movers[n].weights.any():
                shapes[track].add(volumes.movers[n], box_from_key)

    for stretch in scene.drives() if sheet.tiles else ():  # where it went between them is unknown
        route = Route(ego[stretch])
        route.pave(sheet)
        route.clear(solids)
    bodies = tuple(_body(track, seen, shapes[track].mesh()) for track, seen in sightings.items())
    return Street(Mesh.join([sheet.mesh(), solids.mesh()]), bodies, origin, drive.times_us, ego)


def _require_room(grid: VoxelGrid, ego: np.ndarray, step: float) -> None:
    length = np.linalg.norm(np.diff(ego[:, :3, 3], axis=0), axis=1).sum()
    require_resolution(grid.area + length * grid.area**0.5, step)
    estimate = BYTES_PER_POINT * grid.size * math.prod(size / step for size in grid.voxel_size)
    require_memory(estimate, f"fusing at {step:g} m", "choose a coarser resolution")


def _body(track: int, seen: dict[int, Boxes], mesh: Mesh) -> Body:
    """One that no grid holds is shown as its box."""
    boxes = Boxes.join(list(seen.values()))
    size, label = np.median(boxes.size, axis=0), int(boxes.label[0])
    if not len(mesh.faces):
        mesh = mesh_from_boxes(Boxes.upright((0, 0, 0), size, 0, label))
    mesh = replace(mesh, labels=np.full(len(mesh.vertices), label, np.uint8))
    return Body(track, label, size, dict(zip(seen, boxes.matrices, strict=True)), mesh)
