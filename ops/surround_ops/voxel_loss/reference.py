"""The losses as published: each class's errors are sorted (Berman et al., 2018)."""

import torch
from torch import Tensor
from torch.nn import functional


def voxel_losses_reference(
    logits: Tensor, labels: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    known = labels < logits.shape[1]
    logits, labels = logits[known], labels[known].long()
    entropy = functional.cross_entropy(logits, labels, weights, reduction="sum") / len(labels)
    chance, by_class = logits.softmax(1), []
    for label in labels.unique():
        is_own = (labels == label).to(chance)
        errors, order = (is_own - chance[:, label]).abs().sort(descending=True)
        total = is_own.sum()
        missed = is_own[order].cumsum(0)
        claimed = (1 - is_own[order]).cumsum(0)
        jaccard = 1 - (total - missed) / (total + claimed)
        by_class.append(errors @ jaccard.diff(prepend=jaccard.new_zeros(1)))
    return entropy, torch.stack(by_class).mean()
