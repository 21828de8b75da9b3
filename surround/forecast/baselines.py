"""Forecasts made from detections alone, for a learnt one to beat."""

import numpy as np

from surround.data.futures import FLOW_STEP_S
from surround.geometry import Boxes

BLUR, BLUR_PER_S = 0.2, (0.8, 0.2)
"""Metres: how soft a box's edge is at first, and how fast that grows along and across it."""


def extrapolate(boxes: Boxes, queries: np.ndarray, moves: bool) -> tuple[np.ndarray, np.ndarray]:
    """Occupancy [...] and flow [..., 2] at [..., 3] queries, if each box keeps its velocity.

    Unless it `moves`, each stays where it is. A box's chance is its score, fading at its edges.
    """
    points, seconds = queries[..., 0] + 1j * queries[..., 1], queries[..., 2]
    occupancy, flow = np.zeros(seconds.shape), np.zeros((*seconds.shape, 2))
    velocities = np.nan_to_num(boxes.velocity[:, :2]) * moves
    for center, size, yaw, score, velocity in zip(
        boxes.center, boxes.size, boxes.yaw, boxes.score, velocities, strict=True
    ):
        own = (points - complex(*center[:2]) - complex(*velocity) * seconds) * np.exp(-1j * yaw)
        chance = np.full(seconds.shape, score)
        for apart, extent, growth in zip((own.real, own.imag), size, BLUR_PER_S, strict=False):
            blur = 2 * (BLUR + growth * seconds * min(np.hypot(*velocity) / 3, 1))
            chance *= (
                np.tanh((apart + extent / 2) / blur) - np.tanh((apart - extent / 2) / blur)
            ) / 2
        flow[chance > occupancy] = -FLOW_STEP_S * velocity
        occupancy = np.maximum(occupancy, chance)
    return occupancy, flow
