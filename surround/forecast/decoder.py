"""ImplicitO's decoder: it answers each query from a few places in a bird's-eye map."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.engine.loading import TensorGroup
from surround.geometry import VoxelGrid
from surround_ops.trilinear import trilinear

USUAL_SPEED = 5.0
"""In m/s: the unit in which offsets and flow are predicted."""
USUAL_TIME_S = 2.0
PRIOR = 0.03
"""Roughly the share of the ground that vehicles cover."""


@dataclass(frozen=True)
class Answers(TensorGroup):
    """For Q queries: occupancy `logits` [Q], backward `flow` [Q, 2] in metres, and the `offsets`
    [Q, K, 2] in metres at which the map was read, with their shares of `attention` [Q, K]."""

    logits: Tensor
    flow: Tensor
    offsets: Tensor
    attention: Tensor


class Decoder(nn.Module):
    """Reads a map of `channels` on `grid` at the query, and then at `offsets` other places.

    An offset is a velocity times the query's time. Features enter both as they are and times that
    time, so that "where will the thing there be by then" is a linear function of them.
    """

    def __init__(self, grid: VoxelGrid, channels: int, hidden: int, offsets: int) -> None:
        super().__init__()
        self.grid, self.offsets = grid, offsets
        self.local = nn.Sequential(nn.Linear(2 * channels + 4, hidden), Mixer(hidden))
        self.finish, self.answer = Mixer(hidden), nn.Linear(hidden, 3)
        with torch.no_grad():
            self.answer.bias.zero_()[0] = math.log(PRIOR)
        if offsets:
            self.aim, self.query = nn.Linear(hidden, 2 * offsets), nn.Linear(hidden, hidden)
            self.token = nn.Sequential(nn.Linear(2 * channels + 6, hidden), nn.ReLU(inplace=True))
            self.value = nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(inplace=True))
            self.attended = nn.Linear(hidden, hidden)
            with torch.no_grad():  # along the road, ahead and behind, at several speeds
                speeds = torch.linspace(-1.5, 1.5, offsets) if offsets > 1 else torch.zeros(1)
                self.aim.bias.copy_(functional.pad(speeds[:, None], (0, 1)).flatten())
                self.aim.weight.mul_(0.1)

    def forward(self, maps: Tensor, queries: Tensor, frame: Tensor) -> Answers:
        """`maps` [B, X, Y, C]; `queries` [Q, 3] of (x, y, seconds), each for its `frame` [Q]."""
        places, seconds = queries[:, :2], queries[:, 2:]
        time = seconds / USUAL_TIME_S
        local, unit = self._sample(maps, places, frame)
        state = _read(self.local, local, time, [unit, time, (-seconds).exp()])
        offsets, attention = places[:, None][:, :0], seconds[:, :0]
        if self.offsets:
            speeds = self.aim(state).float().unflatten(1, (-1, 2))
            offsets = speeds * (USUAL_SPEED * seconds[:, None])
            frames = frame[:, None].expand(-1, self.offsets).flatten()
            there, unit = self._sample(maps, (places[:, None] + offsets).flatten(0, 1), frames)
            beyond = (4 * (unit.abs().amax(1, keepdim=True) - 1)).clamp(0, 1)
            time = time.expand(-1, self.offsets).reshape(-1, 1)
            clues = [speeds.flatten(0, 1), offsets.flatten(0, 1) / USUAL_SPEED, time, beyond]
            tokens = self.value(_read(self.token, there, time, clues))
            tokens = tokens.unflatten(0, (-1, self.offsets))
            fit = (tokens * self.query(state)[:, None]).sum(2) / math.sqrt(tokens.shape[2])
            attention = fit.float().softmax(1)
            state = state + self.attended((attention[..., None] * tokens).sum(1))
        answer = self.answer(self.finish(state)).float()
        return Answers(answer[:, 0], answer[:, 1:] * (USUAL_SPEED / 2), offsets, attention)

    def read(self, maps: Tensor, queries: Tensor) -> Answers:
        """The same for the first frame alone."""
        return self(maps, queries, torch.zeros_like(queries[:, 0], dtype=torch.long))

    def _sample(self, maps: Tensor, places: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        """Bilinear features, and the places from -1 to 1 across the map."""
        points = functional.pad(places.T, (0, 0, 0, 1)).T  # axis by axis, which is faster
        features = trilinear(maps[:, :, :, None], frame, self.grid.to_voxels(points))
        return features, self.grid.to_unit(points)[:, :2]


def _read(layers: nn.Sequential, features: Tensor, time: Tensor, clues: list[Tensor]) -> Tensor:
    """Two `layers` on features, features times time, and clues, which are never joined."""
    (linear, rest), width = layers, features.shape[1]
    weights = cast(nn.Linear, linear).weight.T.tensor_split([width, 2 * width])
    total = torch.addmm(cast(Tensor, linear.bias), torch.cat(clues, 1), weights[2])
    return rest(total.addmm(features, weights[0]).addcmul_(time, features @ weights[1]))


class Mixer(nn.Module):
    """A residual pair of linear layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, state: Tensor) -> Tensor:
        return (state + self.second(self.first(state.relu()).relu_())).relu_()
