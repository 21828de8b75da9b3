"""Random annotations and detections that reach every rule of nuScenes' scoring."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from surround.classes import ATTRIBUTES, BICYCLE_RACK, DETECTION_LABELS, OCCUPANCY_CLASSES, OTHERS
from surround.data.frame import Frame
from surround.data.results import encode_detections, results_writer
from surround.data.writer import write_dataset
from surround.geometry import Boxes, Pose, Rig

VERSION = "v1.0-mini"
SCENES = ("scene-0103", "scene-0916")
"""The names of mini_val, since the devkit scores its own splits."""
OBJECTS = 36


def write_detection_case(root: Path, results: Path, frames: int, boxes: int, seed: int) -> None:
    """All ten classes, with racks, boxes without returns, tied scores and unknown velocities."""
    rng = np.random.default_rng(seed)
    cameras = Rig.like_nuscenes(2, 2).cameras[:1]
    image = np.zeros((2, 2, 3), np.uint8)
    with write_dataset(root, VERSION) as writer, results_writer(results) as add:
        time_us = 1_533_151_603_547_590
        for i in range(frames):
            if i % 10 == 0:
                objects = _objects(rng, first_track=i * OBJECTS)
                world_from_key = Pose.from_yaw(rng.uniform(-3, 3), (*rng.uniform(0, 2000, 2), 0))
            time_us += int(rng.choice([500_000, 2_000_000], p=[0.9, 0.1]))
            objects = replace(objects, center=objects.center + rng.normal(0, 0.1, (OBJECTS, 3)))
            truth = replace(
                objects,
                lidar_points=rng.integers(0, 5, OBJECTS),
                radar_points=rng.integers(0, 2, OBJECTS),
            )
            frame = Frame(
                cameras, (image,), world_from_key, SCENES[2 * i // frames], time_us, f"{i:032x}"
            )
            writer.add(frame, "val", truth[rng.random(OBJECTS) < 0.85])
            add(
                frame.token,
                encode_detections(
                    frame.token, _guesses(truth, boxes, rng).transformed(world_from_key)
                ),
            )


def _objects(rng: np.random.Generator, first_track: int) -> Boxes:
    center, size = rng.uniform(-1, 1, (OBJECTS, 3)) * (45, 35, 1), rng.uniform(0.5, 5, (OBJECTS, 3))
    label = rng.choice([*DETECTION_LABELS, OTHERS], OBJECTS)
    label[:3] = (
        BICYCLE_RACK,
        OCCUPANCY_CLASSES.index("bicycle"),
        OCCUPANCY_CLASSES.index("motorcycle"),
    )
    center[1:3] = center[0] + rng.normal(0, 0.5, (2, 3))
    yaw, attribute = rng.uniform(-np.pi, np.pi, OBJECTS), rng.integers(-1, 3, OBJECTS)
    return Boxes.upright(
        center, size, yaw, label, attribute=attribute, track=first_track + np.arange(OBJECTS)
    )


def _guesses(truth: Boxes, count: int, rng: np.random.Generator) -> Boxes:
    near = truth[rng.choice(np.flatnonzero(np.isin(truth.label, DETECTION_LABELS)), count)]
    spread = rng.choice([0.3, 1.5, 12], count)
    return Boxes.upright(
        center=near.center + rng.normal(size=(count, 3)) * spread[:, None] * (1, 1, 0.1),
        size=near.size * rng.uniform(0.7, 1.3, (count, 3)),
        yaw=near.yaw + rng.normal(0, 0.3, count) + np.pi * (rng.random(count) < 0.1),
        label=np.where(rng.random(count) < 0.8, near.label, rng.choice(DETECTION_LABELS, count)),
        velocity=rng.normal(0, 0.4, (count, 3)),
        attribute=np.where(
            rng.random(count) < 0.7, near.attribute, rng.integers(len(ATTRIBUTES), size=count)
        ),
        score=(rng.random(count) / (1 + spread / 4)).round(2),
    )
