"""Averages that are safe when there is nothing to average."""

from torch import Tensor
from torch.nn import functional


def mean(values: Tensor) -> Tensor:
    """The mean, or zero for no values."""
    return values.sum() / max(values.numel(), 1)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Mean cross-entropy of [N, K] logits, over the labels that are among the K classes."""
    known = (labels >= 0) & (labels < logits.shape[1])
    return mean(
        functional.cross_entropy(logits[known].float(), labels[known].long(), reduction="none")
    )
