"""Camera-only 3D boxes, semantic occupancy, signed distance fields and meshes.

The names below load on first use, so that `surround --help` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from surround.data.frame import Frame
    from surround.data.nuscenes import NuScenes
    from surround.engine.parts import PARTS
    from surround.errors import InputError
    from surround.forecast.planning import Footprint
    from surround.geometry import Camera, Lens, Pose, Rig
    from surround.perception.predictor import Predictor
    from surround.synthetic.dataset import Towns
    from surround.truth import Truth

__all__ = [
    "PARTS",
    "Camera",
    "Footprint",
    "Frame",
    "InputError",
    "Lens",
    "NuScenes",
    "Pose",
    "Predictor",
    "Rig",
    "Towns",
    "Truth",
]

_MODULES = {
    "PARTS": "engine.parts",
    "Camera": "geometry",
    "Footprint": "forecast.planning",
    "Frame": "data.frame",
    "InputError": "errors",
    "Lens": "geometry",
    "NuScenes": "data.nuscenes",
    "Pose": "geometry",
    "Predictor": "perception.predictor",
    "Rig": "geometry",
    "Towns": "synthetic.dataset",
    "Truth": "truth",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'surround' has no attribute '{name}'")
    return getattr(importlib.import_module(f"surround.{_MODULES[name]}"), name)
