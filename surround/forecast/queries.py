"""The places and times at which a forecast is trained and scored."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from surround.data.futures import Futures, Scope
from surround.engine.settings import Positive
from surround.geometry import VoxelGrid

CANDIDATES = 8
"""So many queries are drawn for each that is kept."""
NO_QUERIES = {
    "queries": np.zeros((0, 3)),
    "query_weights": np.zeros(0),
    "outcomes": np.zeros((0, 5)),
}


@dataclass(frozen=True)
class Queries:
    """How the truth of a forecast is sampled.

    Attributes:
        count: for each training frame.
        spacing: metres between those that are scored.
        annotated_range: farther than this from where the ego then is, a place without a box is
            unknown, and not free.
    """

    count: Annotated[int, Meta(ge=2, le=2**20)] = 8192
    spacing: Annotated[float, Meta(ge=0.1)] = 0.4
    annotated_range: Positive = 50.0

    def draw(
        self, futures: Futures, grid: VoxelGrid, scope: Scope, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Up to half are occupied. Their weights make them a uniform sample of what is known."""
        until = min(scope.horizon_s, futures.ego.times_s[-1])
        limits = (*grid.lower[:2], 0), (*grid.upper[:2], until)
        queries = rng.uniform(*limits, (CANDIDATES * self.count, 3))
        truth = futures.at(queries)
        occupied, free = (np.flatnonzero(truth.occupancy == value) for value in (1, 0))
        some = occupied[: self.count // 2]
        others = free[: self.count - len(some)]
        weights = [
            len(every) / max(len(kept), 1) for every, kept in ((occupied, some), (free, others))
        ]
        rows = np.concatenate([some, others])
        return {
            "queries": queries[rows],
            "query_weights": np.repeat(weights, [len(some), len(others)]),
            "outcomes": np.column_stack([truth.occupancy, truth.flow, truth.source])[rows],
        }


def lattice(grid: VoxelGrid, spacing: float, times_s: np.ndarray) -> np.ndarray:
    """[T, X, Y, 3] queries at the centres of cells of about `spacing` metres."""
    places = grid.with_voxel_size(spacing).columns()
    queries = np.repeat(places[None], len(times_s), axis=0)
    queries[..., 2] = np.asarray(times_s)[:, None, None]
    return queries
