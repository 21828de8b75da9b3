"""A head that lets a small UNet paint pixels: sharp between regions, and textured in perspective.

A region's colour hides in the noise of all its pixels, which a small network is slow to learn to
average. So the network only says what it expects and how sure it is. That average then corrects
each region, by Bayes' rule for Gaussians, and after it each of the region's tiles in space.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.classes import FREE, ROAD
from surround.generate.control import CLASS_CHANNELS, OTHER_CHANNELS, zeroed
from surround.generate.scenes import REGIONS, Scenes
from surround.perception.layers import full_precision

REGION_SPREADS, TILE_SPREADS = (0.15, 0.01), (0.04, 0.002)
"""The usual variances of brightness and of tint."""
TILE_M, TILES = 0.8, 8192
"""Roads, objects and the sky are smooth: all their pixels are in the first tile."""
HASH = (5381, 2903, 1237)


class Parts(NamedTuple):
    """The `part` of each pixel, numbered through all images, and each part's `size` [parts, 1]."""

    part: Tensor
    size: Tensor

    @classmethod
    def of(cls, numbers: Tensor, count: int) -> "Parts":
        """From [N, H, W] numbers under `count`, which mean the same in every image."""
        part = count * torch.arange(len(numbers), device=numbers.device)[:, None, None] + numbers
        return cls(part, part.flatten().bincount(minlength=len(numbers) * count)[:, None])

    def means(self, pixels: Tensor) -> Tensor:
        """[parts, C] of [N, H, W, C]."""
        sums = pixels.new_zeros(len(self.size), pixels.shape[3])
        return sums.index_add(0, self.part.flatten(), pixels.flatten(0, 2)) / self.size.clamp(min=1)

    def spread(self, values: Tensor) -> Tensor:
        """[N, H, W, C] from [parts, C]."""
        return values.index_select(0, self.part.flatten()).view(*self.part.shape, -1)


class Canvas(NamedTuple):
    """`features` [N, H, W, C] of the layouts."""

    features: Tensor
    regions: Parts
    tiles: Parts


class Evidence(NamedTuple):
    """For each part: its noisy `mean` [parts, 3], in which the `signal` has that `noise`."""

    mean: Tensor
    signal: Tensor
    noise: Tensor

    @classmethod
    def of(cls, parts: Parts, noisy: Tensor, power: Tensor) -> "Evidence":
        """`power` [N] is the signal's share of each image."""
        own = power.repeat_interleave(len(parts.size) // len(power))[:, None]
        noise = (1 - own) / parts.size.clamp(min=1)
        return cls(parts.means(noisy), own.sqrt() * (parts.size > 0), noise)

    def weighed(self, expected: Tensor | float, spreads: Tensor) -> tuple[Tensor, Tensor]:
        """Weighted surprises [parts, 2, 3] in brightness and in tint, and the weights' sums."""
        surprise = self.mean - self.signal * expected
        brightness = surprise.mean(1, keepdim=True).expand_as(surprise)
        weights = (self.signal / (spreads * self.signal**2 + self.noise))[..., None]
        parts = torch.stack([brightness, surprise - brightness], 1)
        return weights * parts, weights * self.signal[..., None]

    def own(self, expected: Tensor | float, spreads: Tensor) -> Tensor:
        """The likeliest difference from what is `expected`, given its [..., 2] variances."""
        return (spreads[..., None] * self.weighed(expected, spreads)[0]).sum(1)

    @full_precision
    def shared(self, expected: Tensor, own: Tensor, spreads: Tensor, sources: Tensor) -> Tensor:
        """The same for a difference that a part has in common with itself in its sources."""
        images = torch.arange(len(sources), device=sources.device)
        heeds = (images[:, None] == images) | (sources[..., None] == images).any(1)
        sums, weights = (
            (heeds.float() @ each.view(len(heeds), -1)).view(each.shape)
            for each in self.weighed(expected, own)
        )
        return (sums / (1 / spreads[..., None] + weights)).sum(1)


class Brush(nn.Module):
    """With `consistency`, each region also attends to itself in the image's sources."""

    spreads: Tensor

    def __init__(self, stride: int, channels: int, consistency: bool) -> None:
        super().__init__()
        self.stride, self.channels, self.consistency = stride, channels, consistency
        self.read = nn.Linear(CLASS_CHANNELS + OTHER_CHANNELS, channels)
        self.edges = nn.Conv2d(channels, channels, 3, padding=1)
        self.paint = zeroed(nn.Linear(channels, 3 + 1 + 2 * len(REGION_SPREADS)))
        self.grain = zeroed(nn.Linear(channels, len(TILE_SPREADS)))
        spreads = torch.tensor([REGION_SPREADS, TILE_SPREADS])
        self.register_buffer("spreads", spreads, persistent=False)

    def canvas(self, planes: Tensor, scenes: Scenes, points: Tensor) -> Canvas:
        own, regions = self.read(planes), scenes.regions
        around = self.edges(functional.silu(own).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        cells = (points / TILE_M).round().long().unbind(3)
        tiles = sum((cell * n for cell, n in zip(cells, HASH, strict=True)), regions.long())
        is_tiled = (scenes.semantics > ROAD) & (scenes.semantics != FREE)
        parts = Parts.of(regions, REGIONS), Parts.of((1 + tiles % (TILES - 1)) * is_tiled, TILES)
        return Canvas(own + around, *parts)

    def wash(self, noisy: Tensor, power: Tensor, canvas: Canvas) -> Tensor:
        """The UNet's input: each region's likeliest colour, and as much noise as tells anything."""
        colors = Evidence.of(canvas.regions, self._pixels(noisy), power).own(0, self.spreads[0])
        flat, power = self._cells(canvas.regions.spread(colors)), power.view(-1, 1, 1, 1)
        return 2 * flat * (1 - power) + noisy * power.sqrt()

    def forward(
        self, said: Tensor, noisy: Tensor, power: Tensor, canvas: Canvas, sources: Tensor
    ) -> Tensor:
        """Clean latents, from the UNet's output: a change to each cell, and then its features."""
        change, features = said.tensor_split([-self.channels], 1)
        features = functional.interpolate(features, scale_factor=self.stride, mode="bilinear")
        hidden = functional.silu(canvas.features + features.permute(0, 2, 3, 1))
        color, share, doubt = self.paint(hidden).float().tensor_split([3, 4], 3)
        color, share, noisy = color + self._pixels(change) / 4, share.sigmoid(), self._pixels(noisy)

        means = canvas.regions.means(torch.cat([color, share, doubt], 3))
        expected, shares, doubts = means.tensor_split([3, 4], 1)
        own, common = (self.spreads[0] * _factor(each) for each in doubts.chunk(2, 1))
        evidence, shift = Evidence.of(canvas.regions, noisy, power), torch.zeros_like(expected)
        if self.consistency:
            shift = evidence.shared(expected, own := own / 10, common, sources)
        shift = shift + evidence.own(expected + shift, own if self.consistency else own + common)
        color = color + share * canvas.regions.spread(shift / shares.clamp(min=0.05))

        means = canvas.tiles.means(torch.cat([color, self.grain(hidden).float()], 3))
        expected, doubts = means.tensor_split([3], 1)
        shift = Evidence.of(canvas.tiles, noisy, power).own(
            expected, self.spreads[1] * _factor(doubts)
        )
        return self._cells(color + canvas.tiles.spread(shift))

    def _pixels(self, cells: Tensor) -> Tensor:
        return functional.pixel_shuffle(cells, self.stride).permute(0, 2, 3, 1)

    def _cells(self, pixels: Tensor) -> Tensor:
        return functional.pixel_unshuffle(pixels.permute(0, 3, 1, 2), self.stride)


def _factor(doubt: Tensor) -> Tensor:
    return (2 * doubt).clamp(-8, 3).exp()
