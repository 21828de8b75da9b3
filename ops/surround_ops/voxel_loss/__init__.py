"""Cross-entropy and Lovász-softmax, with one pass over the logits forward and one backward.

No probabilities are stored and nothing is sorted. Each class's errors are counted into `LEVELS`,
which is exact to half a level. The counts are integers, so the result is deterministic.
"""

from typing import Any

import torch
from torch import Tensor

from surround_ops.backend import launch

LEVELS = 1024
"""A class has two slots at each, largest errors first: for its own voxels, then for the others."""
COPIES = 16
"""Of the counts, which threads would otherwise contend for."""


def voxel_losses(logits: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """For [V, K] logits and [V] uint8 labels, of which those from K up are left out.

    The first is the mean cross-entropy, with each voxel's times its class's entry of [K] `weights`.
    The second is the Lovász extension of 1 - IoU, averaged over the classes present.
    """
    if logits.ndim != 2 or labels.shape != logits.shape[:1] or labels.dtype != torch.uint8:
        raise ValueError(
            f"logits {tuple(logits.shape)} must be [V, K], and labels {tuple(labels.shape)} of "
            f"{labels.dtype} must be [V] of uint8"
        )
    if weights.shape != logits.shape[1:]:
        raise ValueError(f"{logits.shape[1]} classes need as many weights, not {len(weights)}")
    return _VoxelLosses.apply(logits.contiguous(), labels.contiguous(), weights.float())


class _VoxelLosses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        entropy = weights.new_zeros(len(labels))
        copies = labels.new_zeros(COPIES, len(weights), LEVELS, 2, dtype=torch.int32)
        launch(__name__, "tally", logits, labels, weights, entropy, copies)
        counts = copies.sum(0, dtype=torch.int32)
        steps, known = _jaccard_steps(counts), counts[..., 0].sum().clamp(min=1)
        ctx.save_for_backward(
            logits, labels, weights / known, (steps / counts.clamp(min=1)).float()
        )
        errors = torch.linspace(1, 0, LEVELS, device=logits.device)[:, None]
        return entropy.sum() / known, (steps * errors).sum().float()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        logits, labels, by_class, by_slot = ctx.saved_tensors
        grad, shares = torch.empty_like(logits), (upstream[0] * by_class, upstream[1] * by_slot)
        launch(__name__, "differentiate", logits, labels, *shares, grad)
        return grad, None, None


def _jaccard_steps(counts: Tensor) -> Tensor:
    """What each of [K, levels, 2] slots adds to the mean of 1 - IoU, as they go wrong in turn."""
    wrong = counts.flatten(1).cumsum(1)
    missed = counts[..., 0].cumsum(1).repeat_interleave(2, 1)
    total = missed[:, -1:]
    jaccard = wrong.double() / (total + wrong - missed).clamp(min=1) * (total > 0)
    steps = jaccard.diff(dim=1, prepend=torch.zeros_like(jaccard[:, :1]))
    return (steps / (total > 0).sum().clamp(min=1)).view(counts.shape)
