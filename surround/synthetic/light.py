"""The time of day and the weather."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

WEATHERS = {
    "Sunny, midday": (0.3, (45, 75), (0.62, 0.6, 0.54), (0.52, 0.55, 0.62), (0.35, 0.55, 0.92)),
    "Sunny, morning": (0.2, (20, 45), (0.68, 0.62, 0.5), (0.5, 0.53, 0.62), (0.45, 0.62, 0.9)),
    "Sunset": (0.15, (8, 20), (0.75, 0.5, 0.3), (0.48, 0.45, 0.55), (0.5, 0.45, 0.7)),
    "Overcast": (0.25, (40, 80), (0, 0, 0), (0.85, 0.87, 0.9), (0.68, 0.7, 0.75)),
    "Dusk": (0.1, (40, 80), (0, 0, 0), (0.42, 0.44, 0.58), (0.12, 0.15, 0.32)),
}
"""Each one's chance, the sun's elevation in degrees, and the colours of sun, ambience and sky."""


class Light(NamedTuple):
    """`toward` is a unit vector to the sun, or to the brightest cloud. The colours are RGB."""

    name: str
    toward: np.ndarray
    sun: np.ndarray
    ambient: np.ndarray
    sky: np.ndarray

    @classmethod
    def draw(cls, rng: Generator) -> Light:
        name = str(rng.choice(list(WEATHERS), p=[chance for chance, *_ in WEATHERS.values()]))
        _, elevations, *colors = WEATHERS[name]
        up, around = np.radians(rng.uniform(*elevations)), rng.uniform(0, 2 * np.pi)
        toward = np.array([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
        tint = rng.uniform(0.85, 1.1) * rng.uniform(0.94, 1.06, 3)
        return cls(name, toward, *np.array(colors) * tint)
