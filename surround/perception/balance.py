"""Giving rare classes more of a say. Most of any street is ground, which is soon learnt."""

from torch import Tensor

RARE = 40
"""Classes with fewer members than about this all count the same."""
SAMPLING_POWER = 0.7


def rarity(labels: Tensor, power: float) -> Tensor:
    """A weight for each of [N] labels: 1 for a `power` of 0, and equal by class for one of 1."""
    labels = labels.long()
    return ((labels.bincount() + RARE).float() ** -power)[labels]


def balanced_sample(labels: Tensor, count: int, noise: Tensor) -> Tensor:
    """At most `count` different rows, drawn by rarity with [N] uniform `noise`."""
    keys = noise.log() / rarity(labels, SAMPLING_POWER)
    return keys.topk(min(count, len(keys)), sorted=False).indices
