"""The exact answers that a synthetic dataset keeps: each scene's true mesh, as it moves."""

from pathlib import Path

import numpy as np

from surround.data.nuscenes import NuScenes
from surround.errors import InputError, suggest
from surround.geometry import Camera
from surround.geometry.camera import NEAR_PLANE, in_image, patch_centers
from surround.mesh import Mesh
from surround.mesh.moving import MovingMesh

HIDDEN_BEYOND = 1e-3
"""A point is hidden if something is nearer by this share of its distance."""


class Truth:
    """Takes the indices of `dataset`, and holds one scene in memory at a time."""

    def __init__(self, dataset: NuScenes) -> None:
        self.dataset = dataset
        self._loaded: tuple[Path, MovingMesh] | None = None

    def scene(self, i: int) -> MovingMesh:
        """The scene of frame `i`, in the world frame."""
        path = self.dataset.true_mesh_path(i)
        if path is None:
            raise InputError(
                f"{self.dataset.root}: the scene '{self.dataset[i].scene}' has no true mesh in "
                "meshes/. Datasets from `surround synth` do."
            )
        if self._loaded is None or self._loaded[0] != path:
            self._loaded = path, MovingMesh.load(path)
        return self._loaded[1]

    def mesh(self, i: int) -> Mesh:
        """The whole scene at frame `i`, in its key frame. `Mesh.distance` gives exact distances."""
        world = self.scene(i).at(self.dataset[i].timestamp_us or 0).mesh
        return world.transformed(self.dataset.world_from_key(i).inverse())

    def flow(self, i: int, j: int, camera: str) -> tuple[np.ndarray, np.ndarray]:
        """Optical flow of one camera from frame `i` to frame `j` of the same scene.

        Gives each pixel's (right, down) shift [height, width, 2], NaN if it passes behind the
        camera, and whether what it shows is still in sight [height, width]. The sky is at infinity.
        """
        if self.dataset[i].scene != self.dataset[j].scene:
            raise InputError(f"frames {i} and {j} are of different scenes, so there is no flow")
        scene = self.scene(i)
        (now, now_us), (later, later_us) = (self._exposure(frame, camera) for frame in (i, j))
        pixels, eye = patch_centers(now.height, now.width), later.key_from_cam.translation
        rays = now.rays(pixels)
        is_blind = np.isnan(rays[:, 0])
        rays[is_blind] = 1
        hits = scene.at(now_us).cast(now.key_from_cam.translation, rays)
        is_sky = hits.face < 0
        points = now.key_from_cam.translation + rays * np.where(is_sky, 1e9, hits.distance)[:, None]
        points = scene.carried(points, hits.face, now_us, later_us)
        moved, depths = later.project(points)
        depths[is_blind] = -1
        is_clear = scene.at(later_us).cast(eye, points - eye).distance > 1 - HIDDEN_BEYOND
        shift = np.where(depths[:, None] >= NEAR_PLANE, moved - pixels, np.nan)
        in_sight = is_clear & in_image(moved, depths, later.height, later.width)
        return shift.reshape(now.height, now.width, 2), in_sight.reshape(now.height, now.width)

    def _exposure(self, i: int, name: str) -> tuple[Camera, int]:
        """A camera in the world frame, and when it fired."""
        cameras = self.dataset[i].cameras
        for camera, time_us in zip(cameras, self.dataset.exposures_us(i), strict=True):
            if camera.name == name:
                return camera.transformed(self.dataset.world_from_key(i)), time_us
        raise InputError(f"there is no camera '{name}'. {suggest(name, (c.name for c in cameras))}")
