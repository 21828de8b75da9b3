"""Velocity from finding each object among those of the frame before.

A convolution over stacked frames has to discover for itself that a blob here is that blob there,
which takes very long. Here the displacement is given, and a small network learns only which
earlier object to trust, and how far. Things move along their heading and positions are noisy in
every direction, so trust along and across it are learnt apart.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.geometry.pose import like, transform_points
from surround.perception.layers import full_precision

SIGHTING = (2, 2, 2, 1, 1, 1)
"""The columns of a sighting: centre, velocity, heading as a unit vector, score, task and age."""
USUAL_GAP_S = 0.5
"""Assumed between frames that have no timestamps."""
CANDIDATES = 6
UNSEEN = 1e3
"""Metres: how far off an empty row of sightings is taken to be."""


class Matcher(nn.Module):
    def __init__(self, tasks: int, hidden: int = 48) -> None:
        super().__init__()
        self.own = nn.Embedding(tasks, hidden)
        self.pair = nn.Linear(17, hidden)
        verdict = nn.Linear(hidden, 1 + 2 * 4)
        self.judge = nn.Sequential(nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), verdict)
        nn.init.normal_(self.own.weight, std=0.1)

    @full_precision
    def forward(self, now: Tensor, earlier: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
        """Chances [Q, K] of velocities [Q, K, 2], for the sightings `now` [Q, 9].

        `earlier` and `others` [Q, N, 9] are all that each one's frame saw before, and sees now.
        """
        center, guess, heading, score, task, _ = now[:, None].split(SIGHTING, -1)
        remoteness = _apart(center, earlier) - 2 * earlier[..., 6].clamp(min=1e-3).log()
        nearest = remoteness.topk(min(CANDIDATES, earlier.shape[1]), largest=False).indices
        earlier = earlier.take_along_dim(nearest[..., None], 1)
        was_at, had, old_heading, old_score, old_task, age = earlier.split(SIGHTING, -1)
        implied, is_seen = (center - was_at) / age.clamp(min=1e-3), old_score > 0

        expected_at = was_at + had * age
        rivals = (-_apart(expected_at[:, :, None], others[:, None])).exp() * others[:, None, :, 6]
        left = heading.flip(-1) * like([-1, 1], heading)
        speeds = [(each * way).sum(-1) for each in (implied, had, guess) for way in (heading, left)]
        speeds += [each.norm(dim=-1) for each in (implied, implied - had, implied - guess)]
        sureness = [old_score[..., 0], score[..., 0], rivals.amax(-1), (old_task == task)[..., 0]]
        clues = [
            speed.abs().log1p() * (speed.sign() if i % 2 == 0 else 1)
            for i, speed in enumerate(speeds)
        ]
        sight = functional.normalize(center, dim=-1)  # positions are least sure along it, and afar
        clues += [
            center.norm(dim=-1) / 10,
            (sight * heading).sum(-1).abs(),
            (sight * (implied - had)).sum(-1).abs().log1p(),
            (old_heading * heading).sum(-1),
        ]
        clues = torch.broadcast_tensors(*clues, *(3 * each.float() for each in sureness))
        verdict = self.judge(self.pair(torch.stack(clues, -1)) + self.own(task[..., 0].long()))

        logits = verdict[..., 0] - (implied - had).norm(dim=-1).log1p()
        sources = torch.stack(torch.broadcast_tensors(implied, had, guess, 0 * guess), -2)
        along, across = (verdict[..., 1:].unflatten(-1, (2, 4)).softmax(-1) @ sources).unbind(-2)
        velocity = across + ((along - across) * heading).sum(-1, keepdim=True) * heading
        velocity = velocity.where(is_seen, guess)
        return logits.masked_fill(~is_seen[..., 0], -1e4).softmax(1), velocity


@full_precision
def carried(sightings: Tensor, key_from_past: Tensor, seconds: Tensor) -> Tensor:
    """[B, N, 9] sightings in the key frame that is [B] `seconds` later, which may be NaN."""
    center, velocity, heading, score, task, age = sightings.split(SIGHTING, -1)
    center = transform_points(key_from_past, functional.pad(center, (0, 1)))[..., :2]
    turn, age = key_from_past[:, :2, :2].mT, age + seconds.nan_to_num(USUAL_GAP_S)[:, None, None]
    return torch.cat([center, velocity @ turn, heading @ turn, score, task, age], -1)


def _apart(center: Tensor, sightings: Tensor) -> Tensor:
    return (center - sightings[..., :2]).norm(dim=-1).where(sightings[..., 6] > 0, UNSEEN)
