"""The velocity error of moving objects. In nuScenes' mAVE, parked ones outnumber them."""

import numpy as np

from surround.geometry import Boxes, VoxelGrid
from surround.metrics.tally import Tally
from surround.report import Scores

MOVING = 0.5
"""In m/s."""
MATCH_DISTANCE = 2.0


class MotionScorer(Tally):
    """Each moving object on the grid takes the best detection near it, of whatever class.

    One that has none counts as predicted to stand still, so every model is scored on the same
    objects, and gains nothing by missing the hard ones.
    """

    def update(self, predicted: Boxes, truth: Boxes, grid: VoxelGrid) -> None:
        """Both in the key frame."""
        counts = truth.is_detectable
        counts &= grid.contains(truth.center) & (np.hypot(*truth.velocity[:, :2].T) > MOVING)
        truth = truth[counts]
        apart = np.linalg.norm(truth.center[:, None, :2] - predicted.center[:, :2], axis=2)
        scores = np.where(apart < MATCH_DISTANCE, predicted.score, -np.inf)
        best = np.pad(scores, ((0, 0), (1, 0)), constant_values=-np.inf).argmax(axis=1)
        guesses = np.pad(predicted.velocity[:, :2], ((1, 0), (0, 0)))[best]
        self.add(
            objects=len(truth),
            found=int(np.count_nonzero(best)),
            error=float(np.hypot(*(guesses - truth.velocity[:, :2]).T).sum()),
            speed=float(np.hypot(*truth.velocity[:, :2].T).sum()),
        )

    def compute(self) -> Scores:
        objects = self.sums["objects"]
        names = {"velocity_error": "error", "speed": "speed", "recall": "found"}
        means = {key: float(self.sums[name] / objects) for key, name in names.items() if objects}
        return means | {"objects": objects}
