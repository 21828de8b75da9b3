"""Generated frames, to train on beside the real ones."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from surround.data.nuscenes import NuScenes
from surround.engine.settings import Share
from surround.errors import InputError
from surround.files import read_json


class _Frame(msgspec.Struct):
    token: str
    score: float


class _Verdict(msgspec.Struct):
    per_frame: list[_Frame]


@dataclass(frozen=True)
class Generated:
    """A second dataset, which is to make up this `share` of all the frames that are drawn.

    Attributes:
        scores: the judge's JSON of it. Then only frames with at least `min_score` are used.
    """

    root: str
    share: Annotated[float, Meta(gt=0, le=0.99)] = 0.25
    scores: str | None = None
    min_score: Share = 0.5

    def open(self, held_out: NuScenes) -> NuScenes:
        dataset = NuScenes(self.root)
        if leaked := sorted(dataset.scenes().keys() & held_out.scenes().keys()):
            raise InputError(
                f"{self.root} shows {leaked[0]}, on which the model is validated: generate from "
                "the training scenes alone, with --split train"
            )
        if self.scores:
            rows = read_json(Path(self.scores), _Verdict, "judge's scores").per_frame
            score = {row.token: row.score for row in rows}
            if unjudged := [token for token in dataset.tokens if token not in score]:
                raise InputError(f"{self.scores} has no score for '{unjudged[0]}' of {self.root}")
            dataset = dataset.subset(np.array([score[t] >= self.min_score for t in dataset.tokens]))
        if not len(dataset):
            raise InputError(f"{self.root} has no frame to train on, at min_score={self.min_score}")
        return dataset

    def repeats(self, real: np.ndarray, count: int) -> np.ndarray:
        """How often an epoch holds each real frame, and then each of `count` generated ones."""
        each = real.sum() * self.share / (1 - self.share) / count
        return np.append(real, np.full(count, each))
