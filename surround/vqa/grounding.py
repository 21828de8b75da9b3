"""What our 3D perception tells the agent, and what it makes of the agent's answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from surround.data.nuscenes import NuScenes
from surround.forecast.field import Forecast
from surround.forecast.planning import Footprint
from surround.geometry import Boxes
from surround.geometry.boxes import EGO
from surround.perception.prediction import Prediction
from surround.perception.predictor import Predictor
from surround.sources import MIN_SCORE
from surround.vqa.driving import TIMES_S
from surround.vqa.objects import KeyObject, key_objects

PROBE, STEPS = Footprint(1, 1, 0), np.arange(1, 41)
"""A square that is moved away from the ego's side by so many metres."""
DIRECTIONS = {"ahead": (1, 0), "left": (0, 1), "right": (0, -1)}
TOUCHING, LIKELY = 0.1, 0.3
"""The clearance in metres and the chance of occupancy at which the way is blocked."""


@dataclass(frozen=True)
class Grounding:
    objects: list[KeyObject]
    prediction: Prediction

    def notes(self) -> str:
        """A line from each head that the model has."""
        lines = []
        if self.prediction.boxes is not None:
            lines.append(f"Detected: {'; '.join(map(_described, self.objects)) or 'nothing'}.")
        if self.prediction.has_sdf:
            free = (_until(self._clearances(way) > TOUCHING) for way in DIRECTIONS)
            lines.append("Clear for {} m ahead, {} left, {} right.".format(*free))
        if forecast := self.prediction.forecast:
            times = [t for t in (1, 2, 3) if t <= forecast.scope.horizon_s]
            spans = (f"{_until(_risks(forecast, t) < LIKELY)} m in {t} s" for t in times)
            lines.append(f"Free ahead for {', '.join(spans)}.")
        return "".join(f"{line}\n" for line in lines)

    def check(self, waypoints: np.ndarray) -> dict[str, Any] | None:
        """The risk and the clearance on the leg to each waypoint: None where they are unknown."""
        if not (self.prediction.has_sdf or self.prediction.forecast):
            return None
        result = self.prediction.score_trajectories(waypoints, TIMES_S)
        return {
            name: [None if np.isnan(value) else round(value, 3) for value in legs.tolist()]
            for name, legs in (("risks", result.risks), ("clearances", result.clearances))
            if legs is not None
        }

    def _clearances(self, way: str) -> Any:
        return self.prediction.score_trajectories(_probes(way)[:, None], [0], PROBE).clearance


def _probes(way: str) -> np.ndarray:
    return EGO.center[0, :2] + (EGO.size[0, :2] / 2 + STEPS[:, None]) * DIRECTIONS[way]


def _risks(forecast: Forecast, seconds: float) -> Any:
    places = _probes("ahead")[:, None] + PROBE.points().numpy()
    return forecast(np.insert(places, 2, seconds, axis=2)).occupancy.max(1)


def ground(predictor: Predictor, frames: NuScenes, objects: int) -> Iterator[Grounding]:
    for i, prediction in enumerate(predictor.each(frames, range(len(frames)))):
        boxes = prediction.boxes or Boxes.none()
        found = key_objects(boxes[boxes.score >= MIN_SCORE], frames.cameras(i), objects)
        yield Grounding(found, prediction)


def _described(key: KeyObject) -> str:
    x, y, _ = key.box.center[0]
    return f"{key.tag} {key.kind} at {x:z.0f}, {y:z.0f} m, {key.speed:.0f} m/s"


def _until(is_free: np.ndarray) -> int:
    """Metres. What is unknown is not free."""
    return int(np.cumprod(is_free).sum())
