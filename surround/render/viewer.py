"""Streets to explore in a page. K3D draws them, with three.js, and the page holds the controls."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from surround.classes import FREE, OCCUPANCY_CLASSES, PALETTE
from surround.data.frame import Frame
from surround.geometry.boxes import EGO
from surround.mesh import Mesh, mesh_from_boxes
from surround.mesh.street import Street
from surround.render.pictures import SKY, data_url, photograph, stack, views_of

TILE_WIDTH = 320
READY = 'frameElement.dispatchEvent(new CustomEvent("ready", {detail: K3DInstance}));'


@dataclass(frozen=True)
class Viewer:
    """`streets` by title are of the same `frames`, and are shown one at a time."""

    streets: Mapping[str, Street]
    frames: Sequence[Frame] = ()

    @property
    def classes(self) -> list[tuple[int, str, tuple[int, int, int]]]:
        labels = sorted({part["label"] for part in self._scene[1]} - {FREE})
        return [(label, OCCUPANCY_CLASSES[label], PALETTE[label]) for label in labels]

    @property
    def document(self) -> str:
        """K3D's page, with its library in it. No name from the data reaches it."""
        return self._scene[0]

    @property
    def data(self) -> dict[str, Any]:
        """For the page's script."""
        strips = (stack([[*map(photograph, views_of(frame, TILE_WIDTH))]]) for frame in self.frames)
        return {
            "parts": self._scene[1],
            "seconds": self._first.seconds.tolist() or [0],
            "ego": self._first.ego[:, :3, 3].tolist() or [[0, 0, 0]],
            "images": [data_url(strip, quality=80) for strip in strips],
        }

    @property
    def _first(self) -> Street:
        return next(iter(self.streets.values()))

    @cached_property
    def _scene(self) -> tuple[str, list[dict[str, Any]]]:
        import k3d

        plot = k3d.plot(
            background_color=_hex(SKY),
            grid_visible=False,
            menu_visibility=False,
            camera_mode="orbit",
            camera_up_axis="z",
            camera_auto_fit=False,
            camera=self._camera(),
            axes_helper=0,
        )
        parts = []
        for layer, street in enumerate(self.streets.values()):
            for label, mesh, poses in _parts(street):
                vertices, faces = mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32)
                plot += (
                    shape := k3d.mesh(
                        vertices, faces, color=_hex(PALETTE[label]), side="double", roughness=1.0
                    )
                )
                columns = poses and {
                    i: pose.T.round(4).ravel().tolist() for i, pose in poses.items()
                }
                parts.append(dict(id=shape.id, layer=layer, label=label, poses=columns))
        return plot.get_snapshot(compression_level=4, additional_js_code=READY), parts

    def _camera(self) -> list[float]:
        """The eye, behind and above the car; what it looks at; and up."""
        ego = self._first.ego[0] if len(self._first.ego) else np.eye(4)
        eye, aim = (ego[:3] @ point for point in ((-16, 0, 12, 1), (6, 0, 0, 1)))
        return [*eye.tolist(), *aim.tolist(), 0.0, 0.0, 1.0]


def _parts(street: Street) -> Iterator[tuple[int, Mesh, dict[int, np.ndarray] | None]]:
    yield from ((label, mesh, None) for label, mesh in street.still.by_class().items())
    yield from ((body.label, body.mesh, body.poses) for body in street.bodies)
    yield FREE, mesh_from_boxes(EGO), dict(enumerate(street.ego)) or None


def _hex(color: Sequence[int]) -> int:
    return int.from_bytes(bytes(color))
