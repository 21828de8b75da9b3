"""Waypoints as tokens: one of 256 bins for each coordinate."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.vqa.driving import TIMES_S

BINS, COORDINATES = 256, 2 * len(TIMES_S)
WAVES = 24
EVEN_SHARE = 0.3
"""The bins are quantiles, moved this far toward even spacing so that ties come apart."""
LABEL_SPREAD = 5.0
"""In bins."""


class MotionTokens(nn.Module):
    """The language model reads one of `queries` for each coordinate, and answers with its bin.

    It is not told the bins before, which it could continue without reading its context.
    Logits are sums of `WAVES` cosines over the bins, so that neighbours start out alike, and
    they are read off the difference from the `usual` state, which is a running mean.
    """

    centers: Tensor
    usual: Tensor
    steps: Tensor
    waves: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        phases = torch.outer(torch.arange(WAVES) + 1, torch.arange(BINS) + 0.5) * torch.pi / BINS
        self.register_buffer(
            "waves", phases.cos() / torch.arange(1, WAVES + 1)[:, None] ** 0.5, False
        )
        self.register_buffer("centers", torch.zeros(COORDINATES, BINS))
        self.register_buffer("usual", torch.zeros(COORDINATES, width))
        self.register_buffer("steps", torch.zeros(()))
        self.queries = nn.Parameter(0.1 * torch.randn(COORDINATES, width))
        self.weight = nn.Parameter(torch.zeros(COORDINATES, width, WAVES))
        self.bias = nn.Parameter(torch.zeros(COORDINATES, WAVES))

    @property
    def is_fitted(self) -> bool:
        return bool(self.centers.any())

    def fit(self, trajectories: np.ndarray) -> None:
        """Place the bins by [N, T, 2] training trajectories."""
        values = trajectories.reshape(-1, COORDINATES)
        quantiles = np.quantile(values, np.linspace(0, 1, BINS), axis=0)
        even = np.linspace(values.min(axis=0) - 0.01, values.max(axis=0) + 0.01, BINS)
        self.centers.copy_(torch.from_numpy(quantiles + EVEN_SHARE * (even - quantiles)).T)

    def encode(self, waypoints: np.ndarray) -> Tensor:
        """[..., T, 2] to [..., COORDINATES] bins."""
        values = torch.from_numpy(waypoints).to(self.centers).flatten(-2)
        return (self.centers - values[..., None]).abs().argmin(-1)

    def decode(self, bins: Tensor) -> np.ndarray:
        return self.centers.gather(1, bins[:, None]).view(-1, 2).cpu().numpy()

    def choose(self, states: Tensor) -> Tensor:
        """For [COORDINATES, D] states the median bins, which miss by least on average."""
        return (self._logits(_normed(states)).softmax(-1).cumsum(-1) < 0.5).sum(-1)

    def loss(self, states: Tensor, bins: Tensor) -> Tensor:
        """Of [N, COORDINATES, D] states. It moves `usual` toward them, by less each time."""
        states = _normed(states)
        self.usual.lerp_(states.detach().mean(0), 3 / (self.steps.add_(1) + 2))
        apart = torch.arange(BINS, device=bins.device) - bins.view(-1, 1)
        wanted = (-0.5 * (apart / LABEL_SPREAD) ** 2).softmax(1)
        return functional.cross_entropy(self._logits(states).flatten(0, 1).float(), wanted)

    def _logits(self, states: Tensor) -> Tensor:
        amplitudes = torch.einsum("...cd,cdw->...cw", states - self.usual, self.weight)
        return (amplitudes + self.bias) @ self.waves


def _normed(states: Tensor) -> Tensor:
    return functional.layer_norm(states.float(), states.shape[-1:])
