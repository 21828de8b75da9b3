"""What a rig records of a town at one moment, and the labels that go with it."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch

from surround.classes import FREE
from surround.data.frame import Frame
from surround.data.occupancy import Occupancy
from surround.data.scan import Scan
from surround.geometry import OCC3D_GRID, Boxes, Camera, Pose, Rig, VoxelGrid
from surround.geometry.pose import fan_of_rays
from surround.mesh.moving import Moment
from surround.mesh.voxelize import voxelize_mesh
from surround.synthetic.shading import shade
from surround.synthetic.town import Town
from surround_ops.ray_cast import crossed_voxels

BEAMS = fan_of_rays(np.radians(np.linspace(-30.67, 10.67, 32)), 1080)
"""A Velodyne HDL-32E at 20 Hz, as on nuScenes' cars."""
LIDAR_RANGE, BUS_LENGTH = 70.0, 12.0
SHADOW_REACH = 20.0
"""Movers this near are kept in every view, as they may cast a shadow into it."""
NEAR_MISS = 1.0
"""A ray that ends this far short of its aim has met something else, which has its own ray."""
MAX_OVERSHOOT = 1.2
ACCUMULATED_US = (0, -1_500_000, 1_500_000)
"""The LiDAR mask is what can be seen from where the LiDAR is at these times: from the earlier
place what lies behind, and from the later what lies ahead."""


@dataclass(frozen=True)
class Recording:
    """Results are in the key frame: the ego's at `timestamp_us`."""

    town: Town
    rig: Rig
    timestamp_us: int
    grid: VoxelGrid = OCC3D_GRID

    @property
    def reach(self) -> float:
        """Of the scan and the labels."""
        return max(LIDAR_RANGE, self.grid.reach * 2**0.5)

    @cached_property
    def world_from_key(self) -> Pose:
        return self.town.world_from_ego(self.timestamp_us)

    @cached_property
    def cameras(self) -> tuple[Camera, ...]:
        """Each where the ego has carried it by the time that it fires."""
        key_from_world, cameras = self.world_from_key.inverse(), []
        for camera in self.rig.cameras:
            ego = self.town.world_from_ego(self.rig.exposure_us(camera, self.timestamp_us))
            drift = key_from_world @ ego
            cameras.append(replace(camera.transformed(drift), drift=drift))
        return tuple(cameras)

    def frame(self, scene: str, token: str) -> Frame:
        images = tuple(map(self._photograph, range(len(self.cameras))))
        return Frame(self.cameras, images, self.world_from_key, scene, self.timestamp_us, token)

    def boxes(self, reach: float) -> Boxes:
        """The objects whose centres are within `reach` metres along both x and y."""
        boxes = self.town.boxes(self.timestamp_us).transformed(self.world_from_key.inverse())
        return boxes[np.abs(boxes.center[:, :2]).max(axis=1) < reach]

    def scan(self) -> Scan:
        """Free of noise, and taken in an instant, as if its motion had been compensated."""
        origin = self.rig.ego_from_lidar.translation
        beams = self.rig.ego_from_lidar.apply_to_vectors(BEAMS)
        face, distance = self._cast(origin, beams)
        hit = np.flatnonzero(distance < LIDAR_RANGE)
        points = origin + beams[hit] * distance[hit, None]
        return Scan(points, origin, self.town.scene.face_labels[face[hit]])

    def occupancy(self) -> Occupancy:
        """The masks follow lines of sight to the true surface, so image size has no effect.

        Unlike Occ3D's, they also hold the open air with nothing on the grid behind it. Without
        that, every labelled voxel at the rim is solid, and a model learns to wall the grid in.
        """
        key_from_world, grid, rim = self.world_from_key.inverse(), self.grid, _rim(self.grid)
        semantics, aims = voxelize_mesh(self._moment.mesh.transformed(key_from_world), grid)
        occupied = np.flatnonzero(semantics < FREE)
        lidar, cameras = np.zeros((2, 2, *grid.shape), bool)
        for delay in ACCUMULATED_US:
            ego = key_from_world @ self.town.world_from_ego(self.timestamp_us + delay)
            unseen = aims.compress(~lidar[0].take(occupied) & (aims[:, 0] * delay >= 0), axis=0)
            self._look(ego.apply(self.rig.ego_from_lidar.translation), unseen, grid, *lidar)
        aims = np.concatenate([aims[lidar[0].take(occupied)], rim])
        for camera in self.cameras:
            in_view = aims.compress(camera.sees(aims), axis=0)
            self._look(camera.key_from_cam.translation, in_view, grid, *cameras)
        mask_lidar, mask_camera = (
            np.where(semantics < FREE, hit, crossed) for hit, crossed in (lidar, cameras)
        )
        return Occupancy(grid, semantics, mask_lidar | mask_camera, mask_camera)

    def _look(
        self,
        origin: np.ndarray,
        aims: np.ndarray,
        grid: VoxelGrid,
        hit: np.ndarray,
        crossed: np.ndarray,
    ) -> None:
        """Marks the voxels in which rays toward `aims` end, and those on their way."""
        rays = aims - origin
        _, share = self._cast(origin, rays)
        rows = np.flatnonzero((1 - share) * np.sqrt(np.vecdot(rays, rays)) < NEAR_MISS)
        ends = origin + rays[rows] * share[rows, None].clip(max=MAX_OVERSHOOT)
        hit[tuple(grid.index(ends[grid.contains(ends) & (share[rows] < MAX_OVERSHOOT)]).T)] = True
        start, stops = (torch.from_numpy(grid.to_voxels(points)) for points in (origin, ends))
        crossed |= crossed_voxels(start, stops, grid.shape).numpy()

    def _cast(self, origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pose = self.world_from_key
        return self._moment.cast(pose.apply(origin), pose.apply_to_vectors(rays))[:2]

    @cached_property
    def _moment(self) -> Moment:
        apart = np.linalg.norm(self._movers.center - self.world_from_key.translation, axis=1)
        return self.town.scene.at(self.timestamp_us, apart < self.reach + BUS_LENGTH)

    @cached_property
    def _movers(self) -> Boxes:
        return self.town.movers(self.timestamp_us)

    def _photograph(self, i: int) -> np.ndarray:
        town, camera = self.town, self.cameras[i].transformed(self.world_from_key)
        origin, corners = camera.key_from_cam.translation, self._grown_corners
        shown = camera.may_see(corners)
        shown |= np.linalg.norm(self._movers.center - origin, axis=1) < SHADOW_REACH
        moment = town.scene.at(self.rig.exposure_us(camera, self.timestamp_us), shown)
        rays, hits = camera.pixel_rays(), moment.rasterize(camera)
        is_blind = np.isnan(rays[:, 0])
        rays[is_blind] = 1
        gain = np.random.default_rng([*town.seed, i]).uniform(0.9, 1.1)
        angle = abs(np.linalg.det(camera.intrinsics)) ** -0.5
        colors = shade(moment, town.skin, town.marks, town.light, origin, rays, hits, angle, gain)
        colors[is_blind] = 0
        return colors.reshape(camera.height, camera.width, 3)

    @cached_property
    def _grown_corners(self) -> np.ndarray:
        """Of boxes that hold each mover wherever it is when a camera fires."""
        return replace(self._movers, size=np.add(self._movers.size, (6, 1, 0))).corners()


@lru_cache(maxsize=1)
def _rim(grid: VoxelGrid) -> np.ndarray:
    """The centres [P, 3] of the voxels on the grid's sides and top."""
    is_inner = np.zeros(grid.shape, bool)
    is_inner[1:-1, 1:-1, :-1] = True
    return grid.centers()[~is_inner]
