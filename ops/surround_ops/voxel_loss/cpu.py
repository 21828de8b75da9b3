"""The voxel losses in Numba."""

import numba
import numpy as np
import torch
from torch import Tensor

from surround_ops.host import as_array, in_threads

NEGLIGIBLE = -17
"""A logit this far below the largest adds nothing to a sum in float32."""


def tally(logits: Tensor, labels: Tensor, weights: Tensor, entropy: Tensor, counts: Tensor) -> None:
    values, table = as_array(logits), weights.numpy()

    def count(part: int, own: slice) -> None:
        _tally(values[own], labels[own].numpy(), table, entropy[own].numpy(), counts[part].numpy())

    in_threads(count, len(labels), len(counts))


def differentiate(
    logits: Tensor, labels: Tensor, by_class: Tensor, by_slot: Tensor, grad: Tensor
) -> None:
    wide = grad if grad.dtype == torch.float32 else torch.empty(grad.shape)
    arrays, tables = [*map(as_array, (logits, labels, wide))], (by_class.numpy(), by_slot.numpy())
    in_threads(lambda _, own: _differentiate(*(x[own] for x in arrays), *tables), len(labels))
    grad.copy_(wide)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _tally(
    logits: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    entropy: np.ndarray,
    counts: np.ndarray,
) -> None:
    classes, levels, _ = counts.shape
    chance = np.empty(classes, np.float32)
    for voxel, label in enumerate(labels):
        if label < classes:
            entropy[voxel] = weights[label] * (
                _softmax(logits, voxel, chance) - logits[voxel, label]
            )
            for k in range(classes):
                if k == label or chance[k] * levels > 1:
                    counts[k, _level(chance[k], k == label, levels), int(k != label)] += 1


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _differentiate(
    logits: np.ndarray,
    labels: np.ndarray,
    grad: np.ndarray,
    by_class: np.ndarray,
    by_slot: np.ndarray,
) -> None:
    classes, levels, _ = by_slot.shape
    chance, grad[:] = np.empty(classes, np.float32), 0
    for voxel, label in enumerate(labels):
        if label < classes:
            _softmax(logits, voxel, chance)
            spread = by_class[label]
            for k in range(classes):
                if k == label or chance[k] * levels > 1:
                    slope = by_slot[k, _level(chance[k], k == label, levels), int(k != label)]
                    grad[voxel, k] = chance[k] * (-slope if k == label else slope)
                    spread -= grad[voxel, k]
            for k in range(classes):
                grad[voxel, k] += chance[k] * spread
            grad[voxel, label] -= by_class[label]


@numba.njit(inline="always")
def _softmax(logits: np.ndarray, voxel: int, chance: np.ndarray) -> float:
    """Fills `chance`, and returns the logarithm of the sum."""
    largest, total = logits[voxel, 0], np.float32(0)
    for k in range(len(chance)):
        largest = max(largest, logits[voxel, k])
    for k in range(len(chance)):
        below = logits[voxel, k] - largest
        chance[k] = 0 if below < NEGLIGIBLE else np.exp(below)
        total += chance[k]
    for k in range(len(chance)):
        chance[k] /= total
    return largest + np.log(total)


@numba.njit(inline="always")
def _level(chance: float, is_own: bool, levels: int) -> int:
    right = chance if is_own else 1 - chance
    return int(right * (levels - 1) + 0.5) if right >= 0 else 0  # NaN must stay in the table too
