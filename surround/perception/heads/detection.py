"""CenterPoint's head: a heat map of centres for each class, and a box at every cell."""

from dataclasses import dataclass, replace
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn

from surround.classes import (
    ATTRIBUTE_FAMILY,
    ATTRIBUTES,
    DETECTION_CLASSES,
    NO_ATTRIBUTE,
    OCCUPANCY_CLASSES,
)
from surround.data.results import MAX_BOXES
from surround.engine.parts import PARTS
from surround.engine.settings import Count, PositiveInt, Share
from surround.errors import InputError, suggest
from surround.geometry import Boxes, VoxelGrid
from surround.perception.heads.motion import Matcher
from surround.perception.layers import conv_block

TASKS = (
    ("car",),
    ("truck", "construction_vehicle"),
    ("bus", "trailer"),
    ("barrier",),
    ("motorcycle", "bicycle"),
    ("pedestrian", "traffic_cone"),
)
NMS_RADIUS = {
    name: square**0.5
    for task, square in zip(TASKS, (4, 12, 10, 1, 0.85, 0.175), strict=True)
    for name in task
}
"""Metres: the square roots of CenterPoint's thresholds, which it compares with squared distance."""

CODE_SIZES = (2, 1, 3, 2, 2)
"""A box's code: offset from the cell's middle, z, log size, sin and cos yaw, velocity."""
CANDIDATE = dict(
    center=3, size=3, velocity=3, yaw=1, label=1, attribute=1, score=1, radius=1, task=1
)
"""The columns of a decoded box, with the two that NMS needs last."""


@dataclass(frozen=True)
class DetectionMaps:
    """On [B, X, Y]: `heat` [classes] logits, `code` [tasks, 10], `attribute` [tasks, 8] logits.

    A head that follows objects adds their sightings [B, N, 9], `earlier` and `present`.
    """

    heat: Tensor
    code: Tensor
    attribute: Tensor
    earlier: Tensor | None = None
    present: Tensor | None = None


@PARTS.register_module()
class CenterHead(nn.Module):
    """Predicts `DetectionMaps`, and holds what decoding needs to know of each class.

    Args:
        tasks: the classes to detect, in groups that share a box branch and compete in NMS.
        min_score, max_boxes: which candidates are decoded.
        follow: how many objects of the frame before are searched for each one's velocity. With 0,
            or a single frame, velocity is only regressed.
    """

    labels: Tensor
    task_of: Tensor
    radius: Tensor
    allowed: Tensor
    per_task = MAX_BOXES
    """The most boxes that a task keeps after NMS."""

    def __init__(
        self,
        bev_grid: VoxelGrid,
        in_channels: int,
        frames: int,
        channels: PositiveInt = 64,
        tasks: tuple[tuple[str, ...], ...] = TASKS,
        min_score: Share = 0.05,
        max_boxes: Annotated[int, Meta(gt=0, le=MAX_BOXES)] = MAX_BOXES,
        follow: Count = 128,
    ) -> None:
        super().__init__()
        names = [name for task in tasks for name in task]
        for name in names:
            if name not in DETECTION_CLASSES:
                raise InputError(
                    f"tasks: unknown class '{name}'. {suggest(name, DETECTION_CLASSES)}"
                )
        if not names or len(set(names)) < len(names):
            raise InputError("tasks must name at least one class, and none twice")
        self.grid = bev_grid
        self.min_score = min_score
        self.max_boxes = max_boxes
        self.tasks = len(tasks)
        self.shared = conv_block(in_channels, channels)
        scores = nn.Conv2d(channels, len(names), 3, padding=1)
        nn.init.constant_(scores.bias, -4.6)  # type: ignore[arg-type]
        self.heat = nn.Sequential(conv_block(channels, channels), scores)
        outputs = self.tasks * (sum(CODE_SIZES) + len(ATTRIBUTES))
        self.boxes = nn.Sequential(
            conv_block(channels, self.tasks * channels),
            nn.Conv2d(self.tasks * channels, outputs, 1, groups=self.tasks),
        )
        self.follow = follow
        self.matcher = Matcher(self.tasks) if follow and frames > 1 else None
        families = [attribute.split(".")[0] for attribute in ATTRIBUTES]
        by_class = dict(
            labels=[OCCUPANCY_CLASSES.index(name) for name in names],
            task_of=[i for i, task in enumerate(tasks) for _ in task],
            radius=[NMS_RADIUS[name] for name in names],
            allowed=[[ATTRIBUTE_FAMILY.get(name) == f for f in families] for name in names],
        )
        for key, values in by_class.items():
            self.register_buffer(key, torch.tensor(values), persistent=False)

    def forward(self, features: Tensor) -> DetectionMaps:
        features = self.shared(features)
        boxes = self.boxes(features).permute(0, 2, 3, 1).unflatten(-1, (self.tasks, -1))
        code, attribute = boxes.split([sum(CODE_SIZES), len(ATTRIBUTES)], -1)
        return DetectionMaps(self.heat(features).permute(0, 2, 3, 1), code, attribute)

    def likeliest(self, heat: Tensor) -> tuple[Tensor, Tensor]:
        """The candidates' logits, best first, and their flat indices in one frame's `heat`."""
        return heat.flatten().topk(min(self.max_boxes, heat.numel()))

    @torch.no_grad()
    def followed(self, maps: DetectionMaps, earlier: Tensor | None) -> tuple[DetectionMaps, Tensor]:
        """The maps with their sightings, and what to remember of those for the next frame."""
        heat = maps.heat.float()
        best, kind = heat.max(-1)
        is_peak = best == nn.functional.max_pool2d(best, 3, 1, 1)
        ranked, flat = (
            best.where(is_peak, -torch.inf).flatten(1).topk(min(self.follow, best[0].numel()))
        )
        frame = torch.arange(len(flat), device=flat.device).repeat_interleave(flat.shape[1])
        cells = _cells(flat.flatten(), best.shape[2])
        kind = kind[frame, *cells.T]
        present = self._sightings(maps, frame, cells, kind).view(*flat.shape, -1)
        present[..., 6] = ranked.sigmoid()
        earlier = torch.zeros_like(present) if earlier is None else earlier
        maps, kept = replace(maps, earlier=earlier, present=present), present.clone()
        kept[..., 2:4] = self.velocity(maps, frame, cells, kind).view(*flat.shape, 2)
        return maps, kept

    def velocities(
        self, maps: DetectionMaps, frame: Tensor, cells: Tensor, kind: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Chances [Q, K] of velocities [Q, K, 2], for a class's box at each of [Q, 2] cells."""
        now = self._sightings(maps, frame, cells, kind)
        if self.matcher is None or maps.earlier is None or maps.present is None:
            return torch.ones_like(now[:, :1]), now[:, None, 2:4]
        return self.matcher(now, maps.earlier[frame], maps.present[frame])

    def velocity(self, maps: DetectionMaps, frame: Tensor, cells: Tensor, kind: Tensor) -> Tensor:
        chance, velocities = self.velocities(maps, frame, cells, kind)
        return (chance[..., None] * velocities).sum(1)

    def centers(self, cells: Tensor, offset: Tensor) -> Tensor:
        """[Q, 2] metres."""
        return self.grid.to_metres(nn.functional.pad(cells + 0.5 + offset, (0, 1)))[:, :2]

    @torch.no_grad()
    def _sightings(self, maps: DetectionMaps, frame: Tensor, cells: Tensor, kind: Tensor) -> Tensor:
        task = self.task_of[kind]
        offset, _, _, heading, velocity = (
            maps.code[frame, *cells.T, task].float().split(CODE_SIZES, 1)
        )
        heading = nn.functional.normalize(heading.flip(1))
        score = maps.heat[frame, *cells.T, kind, None].float().sigmoid()
        center, age = self.centers(cells, offset), torch.zeros_like(score)
        return torch.cat([center, velocity, heading, score, task[:, None].float(), age], 1)


def encode_boxes(boxes: Tensor, cells: Tensor, grid: VoxelGrid) -> Tensor:
    """The [N, 10] codes of [N, 9] boxes (centre, size, yaw, velocity) as seen from [N, 2] cells."""
    center, size, yaw, velocity = boxes.split([3, 3, 1, 2], 1)
    offset = grid.to_voxels(center)[:, :2] - (cells + 0.5)
    return torch.cat([offset, center[:, 2:], size.log(), yaw.sin(), yaw.cos(), velocity], 1)


@torch.no_grad()
def candidates(maps: DetectionMaps, head: CenterHead, frame: int) -> Tensor:
    """A frame's `max_boxes` likeliest boxes, as rows of `CANDIDATE`, to fetch in one copy."""
    heat = maps.heat[frame].float()
    logits, flat = head.likeliest(heat)
    cells, kind = _cells(flat // heat.shape[2], heat.shape[1]), flat % heat.shape[2]
    at = *cells.T, head.task_of[kind]
    offset, z, log_size, heading, _ = maps.code[frame][at].float().split(CODE_SIZES, 1)
    allowed = head.allowed[kind]
    attribute = maps.attribute[frame][at].masked_fill(~allowed, -torch.inf).argmax(1)
    velocity = head.velocity(maps, torch.full_like(kind, frame), cells, kind)
    vectors = head.centers(cells, offset), z, log_size.clamp(-4, 4).exp(), velocity
    yaw = heading[:, 0].atan2(heading[:, 1])
    attribute = attribute.where(allowed.any(1), NO_ATTRIBUTE)
    numbers = yaw, head.labels[kind], attribute, logits.sigmoid(), head.radius[kind], at[2]
    return torch.cat(
        [*vectors, torch.zeros_like(z), torch.stack([n.float() for n in numbers], 1)], 1
    )


def decode_boxes(rows: Tensor, min_score: float, per_task: int = MAX_BOXES) -> Boxes:
    """The `candidates` that are likely enough and survive NMS, in the key frame, best first."""
    parts = rows.cpu().split(list(CANDIDATE.values()), 1)
    columns = {name: part.squeeze(1) for name, part in zip(CANDIDATE, parts, strict=True)}
    likely = (columns["score"] >= min_score).nonzero()[:, 0]
    rivalry = columns["center"][:, :2], columns.pop("radius"), columns.pop("task")
    kept = likely[circle_nms(*(values[likely] for values in rivalry))]
    tasks = rivalry[2][kept]
    kept = kept[(tasks[:, None] == tasks).tril().sum(1) <= per_task]
    return Boxes.upright(**{name: values[kept].numpy() for name, values in columns.items()})


def circle_nms(centers: Tensor, radii: Tensor, groups: Tensor) -> Tensor:
    """Which of the boxes, given best first, greedy suppression by centre distance keeps.

    Each pass settles at least one more box, and a few passes usually settle all.
    """
    reach = torch.minimum(radii[:, None], radii)
    is_near = sum((axis[:, None] - axis).square() for axis in centers.T) < reach.square()
    suppresses = (is_near & (groups[:, None] == groups)).triu(1)
    kept = torch.ones_like(radii, dtype=torch.bool)
    while not torch.equal(kept, survivors := ~(suppresses & kept[:, None]).any(0)):
        kept = survivors
    return kept


def _cells(flat: Tensor, size_y: int) -> Tensor:
    return torch.stack([flat // size_y, flat % size_y], 1)
