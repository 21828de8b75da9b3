"""A street in a desktop window, through Open3D."""

import os
import sys
import time
from functools import partial
from typing import Any

import numpy as np

from surround.errors import InputError
from surround.geometry import Pose
from surround.geometry.boxes import EGO
from surround.mesh import Mesh, mesh_from_boxes
from surround.mesh.files import COLORS
from surround.mesh.simplify import as_open3d, import_open3d
from surround.mesh.street import Street
from surround.render.pictures import SKY

RIGHT_ARROW, LEFT_ARROW = 262, 263
INSTEAD = "write a page instead, with --out scene.html"


def require_display() -> None:
    """Without one, Open3D opens a window that nobody can see or close."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        raise InputError(f"a window needs a display; {INSTEAD}")


def show_window(street: Street) -> None:
    """Returns when the window is closed. The arrow keys step through time."""
    require_display()
    window = import_open3d().visualization.VisualizerWithKeyCallback()
    if not window.create_window("Surround", 1280, 800):
        raise InputError(f"Open3D cannot open a window; {INSTEAD}")
    frame, movers = 0, _shape(_movers(street, 0))

    def step(by: int, _: Any) -> None:
        nonlocal frame, movers
        frame = (frame + by) % max(len(street.ego), 1)
        window.remove_geometry(movers, reset_bounding_box=False)
        window.add_geometry(movers := _shape(_movers(street, frame)), reset_bounding_box=False)

    for shape in (movers, _shape(street.still)):
        window.add_geometry(shape)
    window.register_key_callback(RIGHT_ARROW, partial(step, 1))
    window.register_key_callback(LEFT_ARROW, partial(step, -1))
    style, eye = window.get_render_option(), window.get_view_control()
    style.background_color, style.mesh_show_back_face = np.divide(SKY, 255), True
    eye.set_front((street.ego[0, :3, :3] if len(street.ego) else np.eye(3)) @ (-0.8, 0, 0.6))
    eye.set_up((0, 0, 1))
    eye.set_lookat((0, 0, 0))
    eye.set_zoom(0.25)
    while window.poll_events():  # Open3D's own loop would not return for Ctrl-C
        window.update_renderer()
        time.sleep(1 / 60)
    window.destroy_window()


def _movers(street: Street, frame: int) -> Mesh:
    car = mesh_from_boxes(EGO).transformed(Pose(street.ego[frame]) if len(street.ego) else Pose())
    return Mesh.join([car, *(mesh for _, mesh in street.placed(frame))])


def _shape(mesh: Mesh) -> Any:
    shape = as_open3d(mesh)
    shape.vertex_colors = import_open3d().utility.Vector3dVector(COLORS[mesh.labels] / 255)
    return shape.compute_vertex_normals()
