"""Choosing among a fan of trajectories, and counting the collisions with the recorded traffic."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from surround.data.frame import Frame
from surround.data.futures import Futures
from surround.data.maps import read_mask
from surround.forecast.field import Forecast
from surround.forecast.planning import Footprint, assess, collides
from surround.report import Scores

TIMES_S = np.arange(1, 7) / 2
SPEEDS, CURVATURES = (1, 2, 3, 4, 5), (-0.1, -0.04, 0, 0.04, 0.1)
PROGRESS = 0.01
"""The risk that a metre is worth. Without it, standing still would often win."""


def fan() -> tuple[np.ndarray, np.ndarray]:
    """[N, T, 3] arcs at constant speeds, the first of which stands still, and their lengths."""
    speeds, curvatures = np.array([(0, 0), *((s, c) for s in SPEEDS for c in CURVATURES)]).T
    along = speeds[:, None] * TIMES_S
    return arcs(along, curvatures[:, None] * along), along[:, -1]


def arcs(along: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """[..., 3] (x, y, yaw) at the ends of arcs of these lengths, which turn by `yaw`."""
    places = along * np.sinc(yaw / (2 * np.pi)) * np.exp(0.5j * yaw)
    return np.stack([places.real, places.imag, yaw], -1)


class Choices:
    """Each chooser takes the least risk less progress, among the arcs that stay on the road."""

    def __init__(self) -> None:
        self.outcomes = defaultdict[str, list[tuple[float, float]]](list)

    def update(self, frame: Frame, forecast: Forecast, futures: Futures) -> None:
        assert frame.world_from_key is not None
        assert frame.road_mask is not None
        paths, metres = fan()
        places = frame.world_from_key.apply(paths * (1, 1, 0))[..., :2]
        is_on = read_mask(frame.road_mask).contains(places.reshape(-1, 2)).reshape(len(paths), -1)
        paths, metres = paths[is_on.all(axis=1)], metres[is_on.all(axis=1)]
        if not len(paths) or np.isnan(hits := collides(futures, paths, TIMES_S)).any():
            return
        now = torch.tensor([1.0, 1.0, 0.0], device=forecast.device)
        present = replace(forecast, read=lambda queries: forecast.read(queries * now))
        risks = {
            name: assess(paths, TIMES_S, Footprint(), field, None, forecast.device).risk
            for name, field in (("learnt", forecast), ("present occupancy", present))
        }
        for name, risk in (risks | {"the true future": hits}).items():
            best = np.argmin(risk - PROGRESS * metres)
            self.outcomes[name].append((hits[best], metres[best]))
        self.outcomes["a random choice"].append((hits.mean(), metres.mean()))

    def compute(self) -> dict[str, Scores]:
        return {
            name: dict(collisions=collisions, metres=metres, choices=len(each))
            for name, each in self.outcomes.items()
            for collisions, metres in [np.mean(each, axis=0).tolist()]
        }
