"""The consistency loss: how well a pose regressor can tell two images' relative pose."""

import itertools

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

CELLS = (2, 4)


class PoseRegressor(nn.Module):
    """From the latents of an image and of its source, to the top rows of `source_from_image`.

    It learns from the dataset's own pairs, while the generator trains.
    """

    def __init__(self, channels: int, widths: tuple[int, ...] = (16, 32, 48)) -> None:
        super().__init__()
        self.encode = nn.Sequential(
            nn.AvgPool2d(2, ceil_mode=True), nn.Conv2d(channels, widths[0], 1)
        )
        self.compare = nn.Sequential()
        for a, b in itertools.pairwise((2 * widths[0], *widths[1:])):
            self.compare.extend(nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.SiLU()))
        self.pose = nn.Linear(widths[-1] * CELLS[0] * CELLS[1], 12)

    def forward(self, latents: Tensor, sources: Tensor) -> Tensor:
        """[N, 2, 3, 4] for each image's [N, 2] `sources`."""
        codes = self.encode(latents)
        pairs = torch.cat(
            [codes.repeat_interleave(2, 0), codes.index_select(0, sources.flatten())], 1
        )
        summary = functional.interpolate(self.compare(pairs), CELLS, mode="bilinear")
        return self.pose(summary.flatten(1)).view(-1, 2, 3, 4)

    def errors(self, latents: Tensor, sources: Tensor, poses: Tensor, learns: bool) -> Tensor:
        """[N] against the true `poses`. Unless it `learns`, only the latents get a gradient."""
        weights = {name: x if learns else x.detach() for name, x in self.named_parameters()}
        error = functional_call(self, weights, (latents, sources)).float() - poses[..., :3, :]
        return error.abs().mean((1, 2, 3))
