"""The voxel losses in Triton."""

import triton
import triton.language as tl
from torch import Tensor

VOXELS = 64


def tally(logits: Tensor, labels: Tensor, weights: Tensor, entropy: Tensor, counts: Tensor) -> None:
    tally_block[(triton.cdiv(len(labels), VOXELS),)](
        logits, labels, weights, entropy, counts, len(labels),
        COPIES=len(counts), **block_sizes(*counts.shape[1:3]),
    )  # fmt: skip


def differentiate(
    logits: Tensor, labels: Tensor, by_class: Tensor, by_slot: Tensor, grad: Tensor
) -> None:
    differentiate_block[(triton.cdiv(len(labels), VOXELS),)](
        logits, labels, by_class, by_slot, grad, len(labels), **block_sizes(*by_slot.shape[:2])
    )


def block_sizes(classes: int, levels: int) -> dict[str, int]:
    width = triton.next_power_of_2(classes)
    return dict(CLASSES=classes, WIDTH=width, LEVELS=levels, VOXELS=VOXELS)


@triton.jit
def _read(
    logits: tl.tensor,
    labels: tl.tensor,
    voxels: int,
    CLASSES: tl.constexpr,
    WIDTH: tl.constexpr,
    LEVELS: tl.constexpr,
    VOXELS: tl.constexpr,
) -> tuple:
    """A block's voxels, their labels and log chances, and each entry's slot: -1 if it has none."""
    voxel = tl.program_id(0).to(tl.int64) * VOXELS + tl.arange(0, VOXELS)
    label, k = tl.load(labels + voxel, voxel < voxels, 255).to(tl.int32), tl.arange(0, WIDTH)[None]
    live = (label < CLASSES)[:, None] & (k < CLASSES)
    values = tl.load(logits + voxel[:, None] * CLASSES + k, live, 0.0).to(tl.float32)
    values = tl.where(k < CLASSES, values, float("-inf"))
    values -= tl.max(values, 1)[:, None]
    log_chance = values - tl.log(tl.sum(tl.exp(values), 1))[:, None]
    chance, is_own = tl.exp(log_chance), k == label[:, None]
    right = tl.where(is_own, chance, 1 - chance)
    level = (tl.where(right >= 0, right, 0.0) * (LEVELS - 1) + 0.5).to(tl.int32)
    slot = 2 * (k * LEVELS + level) + tl.where(is_own, 0, 1)
    return voxel, label, log_chance, tl.where(live & (is_own | (chance * LEVELS > 1)), slot, -1)


@triton.jit
def tally_block(
    logits: tl.tensor,
    labels: tl.tensor,
    weights: tl.tensor,
    entropy: tl.tensor,
    counts: tl.tensor,
    voxels: int,
    COPIES: tl.constexpr,
    CLASSES: tl.constexpr,
    WIDTH: tl.constexpr,
    LEVELS: tl.constexpr,
    VOXELS: tl.constexpr,
) -> None:
    voxel, label, log_chance, slot = _read(logits, labels, voxels, CLASSES, WIDTH, LEVELS, VOXELS)
    own = tl.sum(tl.where(tl.arange(0, WIDTH)[None] == label[:, None], log_chance, 0.0), 1)
    known = label < CLASSES
    tl.store(entropy + voxel, -own * tl.load(weights + label, known, 0.0), known)
    copy = counts + tl.program_id(0) % COPIES * CLASSES * LEVELS * 2
    tl.atomic_add(copy + slot, 1, slot >= 0, sem="relaxed")


@triton.jit
def differentiate_block(
    logits: tl.tensor,
    labels: tl.tensor,
    by_class: tl.tensor,
    by_slot: tl.tensor,
    grad: tl.tensor,
    voxels: int,
    CLASSES: tl.constexpr,
    WIDTH: tl.constexpr,
    LEVELS: tl.constexpr,
    VOXELS: tl.constexpr,
) -> None:
    voxel, label, log_chance, slot = _read(logits, labels, voxels, CLASSES, WIDTH, LEVELS, VOXELS)
    k, chance = tl.arange(0, WIDTH)[None], tl.exp(log_chance)
    share = tl.load(by_class + label, label < CLASSES, 0.0)
    slope = tl.load(by_slot + slot, slot >= 0, 0.0)
    by_log = tl.where(k == label[:, None], -slope * chance - share[:, None], slope * chance)
    by_logit = by_log - chance * tl.sum(by_log, 1)[:, None]
    tl.store(
        grad + voxel[:, None] * CLASSES + k, by_logit, (voxel < voxels)[:, None] & (k < CLASSES)
    )
