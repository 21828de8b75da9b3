"""Exact running sums."""

from collections import defaultdict
from fractions import Fraction
from typing import Any, Self

import numpy as np


class Tally:
    """The base of scorers whose state is a few sums of integers, integer arrays or fractions."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = defaultdict(int)

    @property
    def frames(self) -> int:
        return self.sums["frames"]

    def add(self, **terms: Any) -> None:
        """One frame's terms."""
        for name, term in {**terms, "frames": 1}.items():
            self.sums[name] += Fraction(term) if isinstance(term, float) else term

    def merge(self, other: Self) -> None:
        for name, total in other.sums.items():
            self.sums[name] += total


def percent_iou(both: np.ndarray, either: np.ndarray) -> np.ndarray:
    """NaN for a class that is neither true nor predicted."""
    return np.divide(100 * both, either, out=np.full(np.shape(both), np.nan), where=either > 0)


def mean_of_known(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else None


def by_name(names: tuple[str, ...], values: np.ndarray) -> dict[str, float | None]:
    return {name: mean_of_known(values[i : i + 1]) for i, name in enumerate(names)}
