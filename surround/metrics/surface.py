"""Depth and surface errors against LiDAR."""

import math

import numpy as np
from scipy.spatial import KDTree

from surround.metrics.tally import Tally
from surround.report import Scores

DELTAS = {"delta_1": 1.25, "delta_2": 1.25**2, "delta_3": 1.25**3}
F_SCORE_DISTANCE = 0.2
MIN_DEPTH = 1e-3


class DepthScorer(Tally):
    """The usual monocular depth errors, over all points of all frames."""

    def update(
        self, depth: np.ndarray, true_depth: np.ndarray, found: np.ndarray | bool = True
    ) -> None:
        """A point that was not `found` fails every delta, however near its `depth` is."""
        depth = np.maximum(depth, MIN_DEPTH, dtype=np.float64)
        error, ratio = depth - true_depth, np.maximum(depth / true_depth, true_depth / depth)
        self.add(
            points=len(depth),
            abs_rel=float((np.abs(error) / true_depth).sum()),
            sq_rel=float((error**2 / true_depth).sum()),
            squared=float((error**2).sum()),
            **{name: int((found & (ratio < limit)).sum()) for name, limit in DELTAS.items()},
        )

    def compute(self) -> Scores:
        if not (points := self.sums["points"]):
            return {"frames": self.frames}
        means = {name: float(self.sums[name] / points) for name in ("abs_rel", "sq_rel", *DELTAS)}
        return means | {"rmse": math.sqrt(self.sums["squared"] / points), "frames": self.frames}


class SurfaceScorer(Tally):
    """Compares a scan with where its own beams meet a predicted surface.

    Any surface that rays can be cast at is scored alike, whether a field or voxels.
    """

    def __init__(self) -> None:
        super().__init__()
        self.depth = DepthScorer()

    def update(self, beams: np.ndarray, depth: np.ndarray, found: np.ndarray) -> None:
        """`beams` [P, 3] run from the sensor to its returns, and `depth` [P] is in metres.

        Where a beam `found` no surface, `depth` is where it left the grid.
        """
        if not len(beams):
            return
        true_depth = np.linalg.norm(beams, axis=1)
        self.depth.update(depth, true_depth, found)
        predicted = beams * (depth / true_depth)[:, None]
        to_truth, to_predicted = _nearest(beams, predicted), _nearest(predicted, beams)
        to_found = (
            to_predicted if found.all() else _nearest(predicted[found], beams, F_SCORE_DISTANCE)
        )
        self.add(
            points=len(beams),
            chamfer=float(to_truth.sum() + to_predicted.sum()) / 2,
            precision=int((found & (to_truth < F_SCORE_DISTANCE)).sum()),
            recall=int((to_found < F_SCORE_DISTANCE).sum()),
        )

    def merge(self, other: "SurfaceScorer") -> None:
        super().merge(other)
        self.depth.merge(other.depth)

    def compute(self) -> Scores:
        names = ("chamfer", "precision", "recall")
        chamfer, precision, recall = (
            float(self.sums[name] / self.sums["points"]) for name in names
        )
        surface = {"chamfer": chamfer, "precision": precision, "recall": recall}
        return self.depth.compute() | surface | {"f_score": f_score(precision, recall)}


def f_score(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision and recall else 0.0


def _nearest(cloud: np.ndarray, points: np.ndarray, limit: float = np.inf) -> np.ndarray:
    return KDTree(cloud, balanced_tree=False, compact_nodes=False).query(
        points, distance_upper_bound=limit
    )[0]
