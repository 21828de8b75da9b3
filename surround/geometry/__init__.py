"""Poses, cameras, grids and boxes: the only place that converts between frames."""

from surround.geometry.boxes import Boxes
from surround.geometry.camera import Camera
from surround.geometry.grid import OCC3D_GRID, VoxelGrid
from surround.geometry.lens import Lens
from surround.geometry.pose import Pose
from surround.geometry.rig import Rig
from surround.geometry.tracks import Tracks

__all__ = ["OCC3D_GRID", "Boxes", "Camera", "Lens", "Pose", "Rig", "Tracks", "VoxelGrid"]
