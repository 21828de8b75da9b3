"""Applying an edit file to each frame of a scene."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from surround.classes import (
    ATTRIBUTE_FAMILY,
    ATTRIBUTE_STATES,
    ATTRIBUTES,
    GROUND_LABELS,
    NO_ATTRIBUTE,
    OCCUPANCY_CLASSES,
)
from surround.data.drive import Drive
from surround.errors import InputError, suggest
from surround.geometry import Boxes, Camera, Pose
from surround.geometry.pose import rotation_from_yaw
from surround.layout.edit_file import Add, Edits, NewLane, Reference
from surround.layout.paint import Lane
from surround.layout.stage import Stage
from surround.layout.warp import Arc, Warp
from surround.mesh import Mesh, mesh_from_boxes

USUAL_SIZES = {
    "car": (4.6, 1.9, 1.7), "truck": (6.9, 2.5, 2.8), "bus": (11.0, 2.9, 3.5),
    "trailer": (12.0, 2.9, 3.9), "construction_vehicle": (6.4, 2.8, 3.2),
    "pedestrian": (0.7, 0.7, 1.8), "motorcycle": (2.1, 0.8, 1.5), "bicycle": (1.7, 0.6, 1.3),
    "traffic_cone": (0.4, 0.4, 1.0), "barrier": (0.5, 2.5, 1.0),
}  # fmt: skip
NEAR, MOVING_SPEED, HEADROOM = 3.0, 0.5, 4.5
FIRST_ADDED = 1_000_000
"""Added objects have the instance numbers after this."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Edited:
    """For each of the stage's boxes: its row among the old ones, its [4, 4] motion from the old key
    frame, and whether it was added or moved.
    """

    stage: Stage
    warp: Warp
    rows: np.ndarray
    new_from_old: np.ndarray
    is_new: np.ndarray


class Editor:
    """The start frame, in which the file gives places, is the key frame of the first frame."""

    def __init__(self, edits: Edits, drive: Drive, boxes: list[Boxes]) -> None:
        self.edits, self.world_from_start = edits, drive.poses[0]
        self.poses = [self.world_from_start.inverse() @ pose for pose in drive.poses]
        self.seconds = (drive.times_us - drive.times_us[0]) / 1e6
        places = np.array([pose.translation for pose in self.poses])
        self.velocities = (
            np.gradient(places, self.seconds, axis=0) if len(places) > 1 else 0 * places
        )
        self.removed = [_track(reference, boxes, "Removing") for reference in edits.remove]
        self.moves = [(_track(move.object, boxes, "Moving"), move) for move in edits.move]
        self.lanes = [self._edges(lane) for lane in edits.lanes]
        names = [camera.name for camera in drive.dataset.cameras(0)]
        for name in set(edits.rig.cameras or ()) - set(names):
            raise InputError(f"rig: there is no camera '{name}'. {suggest(name, names)}")

    def camera(self, camera: Camera) -> Camera:
        """It turns where it stands: to the left about the vertical, and up about its own x axis."""
        rig, pose = self.edits.rig, camera.key_from_cam
        if rig.cameras is not None and camera.name not in rig.cameras:
            return camera
        pitch = Rotation.from_euler("x", rig.pitch_deg, degrees=True).as_matrix()
        turned = rotation_from_yaw(np.radians(rig.turn_deg)) @ pose.linear @ pitch
        return replace(camera, key_from_cam=Pose.from_parts(turned, pose.translation + rig.by))

    def apply(self, i: int, stage: Stage) -> Edited:
        ego, old, floor = self.edits.ego, stage.boxes, _Floor(stage.still)
        shift = Pose.from_yaw(np.radians(ego.turn_deg), (*ego.by, 0))
        warp = Warp(self.poses[i], Arc(self.edits.bend), shift)
        is_gone = np.isin(old.track, self.removed + [track for track, _ in self.moves])
        moved = self._moved(old, floor)
        added = [self._added(i, n, add, shift, floor) for n, add in enumerate(self.edits.add)]
        added_boxes = Boxes.join([Boxes.none(), *added])

        before, after = Boxes.join([old, added_boxes]), Boxes.join([moved, added_boxes])
        meshes = [*stage.objects, *map(mesh_from_boxes, added)]
        kept = np.flatnonzero(~np.isin(after.track, self.removed) & ~warp.folds(after.center))
        boxes = warp.boxes(after[kept])
        carry = boxes.matrices @ np.linalg.inv(before[kept].matrices)
        objects = [meshes[n].transformed(Pose(m)) for n, m in zip(kept, carry, strict=True)]

        still = Mesh.join([_cleared(stage), _patches(old[is_gone], floor)])
        still = still.with_faces(~warp.folds(still.vertices)[still.faces].any(axis=1))
        new = replace(
            stage,
            still=replace(still, vertices=warp.forward(still.vertices)),
            boxes=boxes,
            objects=objects,
            on_map=lambda points: stage.on_map(warp.backward(points)),
        )
        return Edited(new, warp, kept, carry, np.append(is_gone, [True] * len(added))[kept] > 0)

    def _moved(self, boxes: Boxes, floor: "_Floor") -> Boxes:
        center, rotation = boxes.center.copy(), boxes.rotation.copy()
        for track, move in self.moves:
            for n in np.flatnonzero(boxes.track == track):
                goal = center[n] + rotation[n] @ (*move.by, 0)
                rise = floor.under(goal) - floor.under(center[n])
                center[n] = *goal[:2], center[n, 2] + np.nan_to_num(rise)
                rotation[n] = rotation[n] @ rotation_from_yaw(np.radians(move.turn_deg))
        return replace(boxes, center=center, rotation=rotation)

    def _added(self, i: int, number: int, add: Add, shift: Pose, floor: "_Floor") -> Boxes:
        key_from_start, elapsed = self.poses[i].inverse(), min(self.seconds[i], add.until_s)
        reference = shift if add.relative_to == "ego" else key_from_start
        own = np.array([*add.velocity, 0])
        center = reference.apply(np.array([*add.at, 0]) + elapsed * own)
        carried = key_from_start.apply_to_vectors(self.velocities[i]) * (add.relative_to == "ego")
        velocity = reference.apply_to_vectors(own) * (elapsed < add.until_s) + carried
        is_moving = np.hypot(*velocity[:2]) > MOVING_SPEED
        heading = velocity if is_moving else reference.apply_to_vectors(own) + carried
        if add.turn_deg is not None or np.hypot(*heading[:2]) <= MOVING_SPEED:
            heading = reference.linear @ rotation_from_yaw(np.radians(add.turn_deg or 0))[:, 0]
        size = add.size or USUAL_SIZES[add.kind]
        center[2] = np.nan_to_num(floor.under(center)) + size[2] / 2
        states = ATTRIBUTE_STATES.get(ATTRIBUTE_FAMILY.get(add.kind, ""))
        attribute = ATTRIBUTES.index(states[0 if is_moving else 2]) if states else NO_ATTRIBUTE
        label, yaw = OCCUPANCY_CLASSES.index(add.kind), np.arctan2(heading[1], heading[0])
        return Boxes.upright(center, size, yaw, label, velocity, attribute, 1, FIRST_ADDED + number)

    def _edges(self, lane: NewLane) -> Lane:
        path = np.array(lane.path) @ (1, 1j)
        steps = np.diff(path) / np.abs(np.diff(path))
        ahead = np.exp(1j * np.angle(np.append(steps[0], steps) + np.append(steps, steps[-1])))
        mitre = np.append(1, (ahead[1:] / steps).real).clip(min=0.5)
        left, right = (path + side * 1j * ahead * lane.width / 2 / mitre for side in (1, -1))
        world = (
            self.world_from_start.apply(np.column_stack([edge.real, edge.imag, 0 * edge.real]))
            for edge in (left, right)
        )
        return next(world)[:, :2], next(world)[:, :2]


class _Floor:
    def __init__(self, still: Mesh) -> None:
        self.ground = still.with_faces(np.isin(still.face_labels, GROUND_LABELS))

    def under(self, point: np.ndarray) -> float:
        """The height of the ground, or NaN."""
        top = point[2] + HEADROOM
        drop = self.ground.cast(np.array([*point[:2], top]), np.array([0, 0, -1.0])).distance[0]
        return float(top - drop) if np.isfinite(drop) else np.nan


def _track(reference: Reference, frames: list[Boxes], verb: str) -> int:
    """Says which object that is, since `[12, 4]` may be meant as a place or as two numbers."""
    if isinstance(reference, int):
        found = Boxes.join([boxes[boxes.track == reference - 1] for boxes in frames])
        fault = f"no object has the instance number {reference}: see objects.json"
    else:
        apart = np.linalg.norm(frames[0].center[:, :2] - reference, axis=1)
        found = frames[0][np.argsort(apart)[: np.count_nonzero(apart < NEAR)]]
        fault = f"no object is within {NEAR:g} m of {list(reference)} in the first frame"
    if not len(found):
        raise InputError(fault)
    name, (x, y, _) = OCCUPANCY_CLASSES[found.label[0]], found.center[0]
    log.info("%s %s %d, first seen at [%.1f, %.1f]", verb, name, found.track[0] + 1, x, y)
    return int(found.track[0])


def _patches(gone: Boxes, floor: _Floor) -> Mesh:
    """Ground like that around them, where objects were that hid it, as in a predicted mesh."""
    around, slabs = floor.ground.part(np.ones(len(floor.ground.faces), bool)), []
    for center, size, yaw in zip(gone.center, gone.size, gone.yaw, strict=True):
        apart = np.linalg.norm(around.vertices - center, axis=1)
        if np.isnan(floor.under(center)) and (apart < np.linalg.norm(size) / 2 + 1).any():
            middle = *center[:2], around.vertices[apart.argmin(), 2] - 0.05
            slab = Boxes.upright(
                middle, (*(size[:2] + 1.5), 0.01), yaw, around.labels[apart.argmin()]
            )
            slabs.append(mesh_from_boxes(slab))
    return Mesh.join(slabs)


def _cleared(stage: Stage) -> Mesh:
    """Without what stands in the added lanes. Large faces near them are first cut up."""
    mesh, paint = stage.still, stage.paint
    if not paint.lanes:
        return mesh
    corners, edges = stage.on_map(mesh.vertices)[mesh.faces], np.vstack(sum(paint.lanes, ()))
    is_near = (corners.max(axis=1) > edges.min(axis=0)) & (corners.min(axis=1) < edges.max(axis=0))
    is_near = is_near.all(axis=1) & ~np.isin(mesh.face_labels, GROUND_LABELS)
    if not is_near.any():
        return mesh
    near = mesh.part(is_near)
    vertices, faces, parents = trimesh.remesh.subdivide_to_size(
        near.vertices, near.faces, max_edge=0.8, max_iter=16, return_index=True
    )
    labels = np.zeros(len(vertices), np.uint8)
    labels[faces] = near.face_labels[parents, None]
    middles = vertices[faces].mean(axis=1)
    is_clear = ~paint.in_added_lane(stage.on_map(middles)) | (middles[:, 2] > HEADROOM)
    return Mesh.join([mesh.part(~is_near), Mesh(vertices, faces[is_clear], labels)])
