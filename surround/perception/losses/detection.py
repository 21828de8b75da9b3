"""CenterPoint's targets and losses, for all boxes of a batch at once."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from surround.geometry.pose import like
from surround.perception.heads.detection import CenterHead, DetectionMaps, encode_boxes
from surround.perception.losses.reduce import cross_entropy, mean
from surround.perception.samples import Targets

MIN_RADIUS = 2
MIN_OVERLAP = 0.1
MOVING_WEIGHT = 3.0
"""A moving box's velocity counts up to this many times, or L1 would say that all stand still."""
OPTIONS_WEIGHT = 0.3
"""Of the errors of the matcher's options, each by itself, beside the error of their mean."""


class Placed(NamedTuple):
    """The `heat` [B, X, Y, classes] to learn, and each of [Q, 2] `cells` that regresses a box.

    That box is of a `kind` among the head's classes, at a `frame` and `row` of the targets.
    """

    heat: Tensor
    cells: Tensor
    frame: Tensor
    row: Tensor
    kind: Tensor


def place_boxes(targets: Targets, head: CenterHead) -> Placed:
    shape = torch.Size([len(targets.boxes), *head.grid.shape[:2], len(head.labels)])
    is_of_kind = targets.box_labels[..., None] == head.labels
    position = head.grid.to_voxels(targets.boxes[..., :3])[..., :2]
    frame, row, kind = (is_of_kind & _within(position, shape[1:3])[..., None]).nonzero(
        as_tuple=True
    )
    footprint, position = targets.boxes[frame, row, 3:5], position[frame, row]
    radius = gaussian_radius(footprint / like(head.grid.voxel_size[:2], footprint))
    heat = draw_heat(shape, frame, position.long(), kind, radius)
    owner, cells = assign_cells(shape, frame, position, head.task_of[kind])
    return Placed(heat, cells, frame[owner], row[owner], kind[owner])


def detection_losses(maps: DetectionMaps, targets: Targets, head: CenterHead) -> dict[str, Tensor]:
    heat, cells, frame, row, kind = place_boxes(targets, head)
    at = frame, *cells.T, head.task_of[kind]
    wanted = encode_boxes(targets.boxes[frame, row], cells, head.grid)
    errors = (maps.code[at].float() - wanted.nan_to_num()).abs()
    annotated, known = targets.is_annotated, wanted[:, 8:].isfinite().all(1)
    velocity, missed = wanted[known, 8:], errors[known, 8:].sum(1)
    if head.matcher:
        chance, options = head.velocities(maps, frame[known], cells[known], kind[known])
        misses = chance[..., None] * (options - velocity[:, None])
        missed = missed + misses.sum(1).norm(dim=1) + OPTIONS_WEIGHT * misses.norm(dim=2).sum(1)
    return {
        "heatmap": gaussian_focal(maps.heat[annotated].float(), heat[annotated]),
        "box": mean(errors[:, :8].sum(1)),
        "velocity": mean(missed * (1 + velocity.norm(dim=1).clamp(max=MOVING_WEIGHT - 1))),
        "attribute": cross_entropy(maps.attribute[at], targets.attributes[frame, row]),
    }


def gaussian_radius(footprint: Tensor) -> Tensor:
    """CenterPoint's radius in cells for [N, 2] sizes in cells.

    It takes the least of three roots, and this is always the one.
    """
    total, area, overlap = footprint.sum(1), footprint.prod(1), MIN_OVERLAP
    root = (
        (overlap * total).square() + 4 * overlap * (1 - overlap) * area
    ).sqrt() - overlap * total
    return root.long().clamp(min=MIN_RADIUS)


def draw_heat(
    shape: torch.Size, frame: Tensor, cells: Tensor, kind: Tensor, radius: Tensor
) -> Tensor:
    """[B, X, Y, classes]: a Gaussian on each box's cell, overlaps merged by their maximum."""
    reach = min(int(radius.max()), max(shape[1:3])) if len(radius) else 0
    steps = _square(reach, cells.device)
    covered = (steps.abs().amax(1) <= radius[:, None]) & _within(cells[:, None] + steps, shape[1:3])
    box, step = covered.nonzero(as_tuple=True)
    sigma = (2 * radius[box] + 1) / 6
    values = (-steps[step].square().sum(1) / (2 * sigma.square())).exp()
    flat = _flat(shape, frame[box], cells[box] + steps[step], kind[box])
    return values.new_zeros(shape.numel()).scatter_reduce_(0, flat, values, "amax").view(shape)


def assign_cells(
    shape: torch.Size, frame: Tensor, position: Tensor, task: Tensor
) -> tuple[Tensor, Tensor]:
    """Pairs of a box and a cell that regresses it: the 3x3 around it, where no box is nearer.

    CenterPoint trains the centre cell alone. Its neighbours score almost as high, and if their
    boxes are never trained they land elsewhere and survive NMS as duplicates.
    """
    around = position.long()[:, None] + _square(1, position.device)
    box, step = _within(around, shape[1:3]).nonzero(as_tuple=True)
    cells = around[box, step]
    distance = (cells + 0.5 - position[box]).abs().amax(1)
    flat = _flat(shape, frame[box], cells, task[box])
    least = distance.new_full((shape.numel(),), torch.inf).scatter_reduce_(
        0, flat, distance, "amin"
    )
    wins = distance == least[flat]
    return box[wins], cells[wins]


def gaussian_focal(logits: Tensor, heat: Tensor) -> Tensor:
    """CornerNet's focal loss, per peak."""
    is_peak, chance = heat == 1, logits.sigmoid()
    hit = (1 - chance[is_peak]).square() * functional.softplus(-logits[is_peak])
    miss = (1 - heat).square().square() * chance.square() * functional.softplus(logits)
    return (hit.sum() + miss.sum()) / max(len(hit), 1)


def _square(reach: int, device: torch.device) -> Tensor:
    steps = torch.arange(-reach, reach + 1, device=device)
    return torch.cartesian_prod(steps, steps)


def _within(cells: Tensor, shape: torch.Size) -> Tensor:
    return ((cells >= 0) & (cells < like(shape, cells))).all(-1)


def _flat(shape: torch.Size, frame: Tensor, cells: Tensor, last: Tensor) -> Tensor:
    return ((frame * shape[1] + cells[:, 0]) * shape[2] + cells[:, 1]) * shape[3] + last
