"""One town with its traffic, from a seed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from surround.classes import (
    ATTRIBUTE_FAMILY,
    ATTRIBUTE_STATES,
    ATTRIBUTES,
    DETECTION_LABELS,
    NO_ATTRIBUTE,
    OCCUPANCY_CLASSES,
)
from surround.geometry import Boxes, Pose, Tracks
from surround.geometry.pose import quaternion_from_rotation
from surround.mesh.moving import MovingMesh
from surround.synthetic.ground import Ground
from surround.synthetic.lanes import lay_lanes
from surround.synthetic.light import Light
from surround.synthetic.plan import Plan
from surround.synthetic.scenery import furnish
from surround.synthetic.shapes import Shape
from surround.synthetic.traffic import PULL_IN, STEP_S, simulate

LEAD_S, LOOKAHEAD_S = 2.0, 3.5
"""Traffic runs for this long before the drive starts, to settle, and after it, for captions."""
BOX_MARGIN = 0.01
STANDING_STILL = 0.2
"""In m/s."""
UPRIGHT = [OCCUPANCY_CLASSES.index(name) for name in ("pedestrian", "manmade", "vegetation")]


class Town:
    """A drive of `seconds` that starts at `start_us`. The world's frame is that of its map.

    Attributes:
        agents: those on the move, in the order of `scene.tracks`.
        scene: the true surface of everything but the ego.
        skin: the paint of the scene's faces.
    """

    def __init__(self, seed: Sequence[int], seconds: float, start_us: int = 0) -> None:
        streets, traffic, scenery, sky = np.random.default_rng(seed).spawn(4)
        self.seed, self.plan, self.light = seed, Plan.draw(streets), Light.draw(sky)
        self.ground, self.lanes = Ground(self.plan, streets), lay_lanes(self.plan)
        self.marks = self.ground.marks(streets)

        steps = math.ceil((LEAD_S + seconds + LOOKAHEAD_S) / STEP_S) + 1
        everyone = simulate(self.lanes, traffic, steps)
        self.agents, movers = everyone[1:], [agent.shape for agent in everyone if agent.shape]
        points, headings = np.stack([agent.path() for agent in everyone], 2)
        is_walker = np.array([agent.is_walker for agent in everyone])
        poses = self.plan.poses(points, headings, self.ground.level(points) * is_walker, is_walker)
        times_us = start_us + np.rint(1e6 * (STEP_S * np.arange(steps) - LEAD_S)).astype(np.int64)
        turns = quaternion_from_rotation(poses[..., :3, :3].reshape(-1, 3, 3))
        tracks = Tracks(times_us, poses[..., :3, 3], turns.reshape(steps, -1, 4))
        self.ego = tracks[:1]

        still, self._fixed_boxes = self._furnished(scenery, first_track=len(movers))
        bodies = Shape.join(movers)
        owner = np.repeat(np.arange(len(movers)), [len(shape.mesh.vertices) for shape in movers])
        self.scene = MovingMesh(still.mesh, bodies.mesh, owner, tracks[1:])
        self.skin, self._mover_boxes = Shape.join([still, bodies]), _own_boxes(movers)

    def world_from_ego(self, time_us: int) -> Pose:
        return Pose(self.ego.at(time_us)[0])

    def movers(self, time_us: int) -> Boxes:
        """The box of each agent, in the world frame."""
        velocity = self.scene.tracks.velocity(time_us)
        is_still = np.linalg.norm(velocity, axis=1) < STANDING_STILL
        state = is_still * (1 + self.has_parked(time_us))
        boxes = _placed(self._mover_boxes, self.scene.tracks.at(time_us))
        return replace(boxes, velocity=velocity, attribute=_attributes(boxes.label, state))

    def boxes(self, time_us: int) -> Boxes:
        """Every object of a detection class, in the world frame."""
        return Boxes.join([self.movers(time_us), self._fixed_boxes])

    def has_parked(self, time_us: int) -> np.ndarray:
        return self._parking_times_us <= time_us

    @cached_property
    def _parking_times_us(self) -> np.ndarray:
        steps = [np.searchsorted(agent.history, agent.parks_at - 1) for agent in self.agents]
        return np.append(self.ego.times_us, np.iinfo(np.int64).max)[steps]

    def _furnished(self, rng: np.random.Generator, first_track: int) -> tuple[Shape, Boxes]:
        bays = [
            agent.points(agent.parks_at - np.arange(0, PULL_IN, 2))
            for agent in self.agents
            if agent.parks_at < math.inf
        ]
        fixtures = furnish(self.plan, rng, np.concatenate([np.zeros((0, 2)), *bays]))
        shapes, points, yaw = zip(*fixtures, strict=True)
        boxes, where = _own_boxes(shapes), np.array(points)
        headings = np.stack([np.cos(yaw), np.sin(yaw)], 1)
        is_upright = np.isin(boxes.label, UPRIGHT)
        poses = self.plan.poses(where, headings, self.ground.level(where), is_upright)
        placed = (shape.placed(pose) for shape, pose in zip(shapes, poses, strict=True))
        attribute = _attributes(boxes.label, np.full(len(boxes), 2))
        boxes = replace(_placed(boxes, poses), attribute=attribute, track=boxes.track + first_track)
        return Shape.join([self.ground.shape(), *placed]), boxes[
            np.isin(boxes.label, DETECTION_LABELS)
        ]


def _own_boxes(shapes: Sequence[Shape]) -> Boxes:
    """Each shape's box in its own frame."""
    size, labels = np.array([shape.size for shape in shapes]), [shape.label for shape in shapes]
    center = size * (0, 0, 0.5) + (0, 0, BOX_MARGIN)
    size = size + BOX_MARGIN * np.array([2, 2, 0])
    return Boxes.upright(center, size, 0, labels, velocity=0, track=range(len(shapes)))


def _placed(boxes: Boxes, poses: np.ndarray) -> Boxes:
    center = poses[:, :3, 3] + poses[:, :3, 2] * boxes.center[:, 2:]
    return replace(boxes, center=center, rotation=poses[:, :3, :3])


def _attributes(labels: np.ndarray, states: np.ndarray) -> np.ndarray:
    families = (ATTRIBUTE_FAMILY.get(OCCUPANCY_CLASSES[label]) for label in labels)
    return np.array(
        [
            ATTRIBUTES.index(ATTRIBUTE_STATES[family][state]) if family else NO_ATTRIBUTE
            for family, state in zip(families, states, strict=True)
        ]
    )
