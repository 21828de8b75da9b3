"""Following boxes through a drive."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from surround.classes import ATTRIBUTES, OCCUPANCY_CLASSES
from surround.geometry.boxes import Boxes
from surround.geometry.pose import quaternion_from_rotation
from surround.geometry.tracks import Tracks

GATE, GATE_GROWTH, MEMORY_S = 2.0, 3.0, 1.6
"""A box continues a track that is within this many metres, and more for each second unseen."""
MOVING_SPEED, STILL_WITHIN = 1.0, 0.3
WANDER = 3.0
"""Metres by which a detection may stray, or the annotation of a barrier, a cone or a parked car."""
FIXTURES = [OCCUPANCY_CLASSES.index(name) for name in ("barrier", "traffic_cone")]
PARKED = ATTRIBUTES.index("vehicle.parked")


def link(frames: Sequence[Boxes], times_us: Sequence[int]) -> list[Boxes]:
    """World-frame detections, with a `track` that is the same for the same object."""
    linked, known, seen_us, count = [], Boxes.none(), np.zeros(0, np.int64), 0
    for boxes, time_us in zip(frames, times_us, strict=True):
        is_fresh = time_us - seen_us <= MEMORY_S * 1e6
        known, seen_us = known[is_fresh], seen_us[is_fresh]
        age = (time_us - seen_us)[:, None] / 1e6
        velocity = np.nan_to_num(known.velocity[:, None] + boxes.velocity)[..., :2] / 2
        expected = known.center[:, None, :2] + velocity * age[..., None]
        slack = GATE + GATE_GROWTH * age - np.linalg.norm(expected - boxes.center[:, :2], axis=2)
        slack = slack.clip(min=0) * (known.label[:, None] == boxes.label)
        old, new = linear_sum_assignment(slack, maximize=True)
        old, new = old[slack[old, new] > 0], new[slack[old, new] > 0]
        track = np.full(len(boxes), -1)
        track[new], fresh = known.track[old], len(boxes) - len(new)
        track[track < 0], count = count + np.arange(fresh), count + fresh
        linked.append(replace(boxes, track=track))
        lost = np.delete(np.arange(len(known)), old)
        known = Boxes.join([known[lost], linked[-1]])
        seen_us = np.append(seen_us[lost], np.full(len(boxes), time_us))
    return linked


def moving_tracks(frames: Sequence[Boxes], are_detected: bool = False) -> np.ndarray:
    """The tracks of world-frame boxes that go somewhere, or go fast."""
    boxes, rows = Boxes.join([Boxes.none(), *frames]), defaultdict(list)
    for row, track in enumerate(boxes.track.tolist()):
        rows[track].append(row)
    is_fixed = np.isin(boxes.label, FIXTURES) | (boxes.attribute == PARKED)
    speed = np.nan_to_num(np.hypot(*boxes.velocity[:, :2].T)) * ~is_fixed
    leeway = np.where(is_fixed | are_detected, WANDER, STILL_WITHIN)
    return np.array(
        [
            track
            for track, own in rows.items()
            if np.hypot(*np.ptp(boxes.center[own, :2], axis=0)) > leeway[own].min()
            or np.median(speed[own]) > MOVING_SPEED
        ],
        np.int64,
    )


def between(before: Boxes, after: Boxes, times_us: np.ndarray, time_us: int) -> Boxes:
    """The boxes that are in both of two frames, at a time between theirs."""
    _, one, other = np.intersect1d(before.track, after.track, return_indices=True)
    ends = before[one], after[other]
    if not len(one):
        return ends[0]
    position = np.stack([boxes.center for boxes in ends])
    quaternion = np.stack([quaternion_from_rotation(boxes.rotation) for boxes in ends])
    matrices = Tracks(times_us, position, quaternion).at(time_us)
    return replace(ends[0], center=matrices[:, :3, 3], rotation=matrices[:, :3, :3])
