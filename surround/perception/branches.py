"""SOGDet's two bird's-eye branches, for detection and for occupancy, and their fusion."""

from collections.abc import Collection
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from surround.engine.parts import PARTS
from surround.engine.settings import PositiveInt, Share
from surround.perception.layers import Residual, conv_block, resize

EXCHANGES = {
    "both": {"detection": "occupancy", "occupancy": "detection"},
    "to_detection": {"detection": "occupancy"},
}
"""For each kind of fusion, which branch takes from which."""


class Branch(nn.Module):
    """A ResNet down to 1/8 of the size, and a pyramid back up, in three steps."""

    def __init__(
        self, inputs: int, widths: tuple[int, int, int], outputs: int, blocks: int
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(Residual(a, b, 2), *(Residual(b, b) for _ in range(blocks - 1)))
            for a, b in zip((inputs, *widths), widths, strict=False)
        )
        self.merge = nn.Sequential(
            conv_block(widths[0] + widths[2], 2 * outputs), conv_block(2 * outputs, outputs)
        )
        self.skip = nn.Conv2d(inputs, outputs, 1)
        self.finish = conv_block(outputs, outputs)

    def forward(self, features: Tensor) -> Tensor:
        """All three steps, for a branch that exchanges nothing."""
        full = _padded(features)
        result = self.to_full(self.to_half(*self.to_eighth(full)), full)
        return result[..., : features.shape[2], : features.shape[3]]

    def to_eighth(self, full: Tensor) -> tuple[Tensor, Tensor]:
        half = self.stages[0](full)
        return self.stages[2](self.stages[1](half)), half

    def to_half(self, eighth: Tensor, half: Tensor) -> Tensor:
        return self.merge(torch.cat([resize(eighth, half), half], 1))

    def to_full(self, half: Tensor, full: Tensor) -> Tensor:
        return self.finish(resize(half, full) + self.skip(full))


@PARTS.register_module()
class Branches(nn.Module):
    """One branch for each name in `needed`, exchanging features at 1/8, 1/2 and full size.

    Args:
        fusion: `both` ways, only `to_detection`, `none`, or one `shared` branch for all heads.
        keep: the share of its own features that a branch keeps in an exchange.
        occupancy_history: whether the occupancy branch sees earlier frames too.
    """

    def __init__(
        self,
        frame_channels: int,
        frames: int,
        needed: Collection[str],
        widths: tuple[PositiveInt, PositiveInt, PositiveInt],
        channels: PositiveInt,
        blocks: PositiveInt = 2,
        fusion: Literal["both", "to_detection", "none", "shared"] = "both",
        keep: Share = 0.9,
        occupancy_history: bool = True,
    ) -> None:
        super().__init__()
        self.channels, self.keep = channels, keep
        self.branch_of = {name: "shared" if fusion == "shared" else name for name in needed}
        self.inputs = {
            name: frame_channels * (frames if occupancy_history or name != "occupancy" else 1)
            for name in self.branch_of.values()
        }
        self.branches = nn.ModuleDict(
            {name: Branch(inputs, widths, channels, blocks) for name, inputs in self.inputs.items()}
        )
        self.donors = EXCHANGES.get(fusion, {}) if len(self.branches) == 2 else {}
        self.adapters = nn.ModuleList(
            nn.ModuleDict({name: conv_block(width, width, 1) for name in self.donors})
            for width in (widths[2], channels, channels)
        )

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        """[B, channels, X, Y] for each needed name."""
        size_x, size_y = features.shape[2:]
        features = _padded(features)
        branches: dict[str, Branch] = dict(self.branches.items())  # type: ignore[arg-type]
        full = {name: features[:, :inputs] for name, inputs in self.inputs.items()}
        down = {name: branch.to_eighth(full[name]) for name, branch in branches.items()}
        now = self._exchange(0, {name: eighth for name, (eighth, _) in down.items()})
        now = self._exchange(1, {n: b.to_half(now[n], down[n][1]) for n, b in branches.items()})
        now = self._exchange(2, {n: b.to_full(now[n], full[n]) for n, b in branches.items()})
        return {name: now[branch][..., :size_x, :size_y] for name, branch in self.branch_of.items()}

    def _exchange(self, level: int, own: dict[str, Tensor]) -> dict[str, Tensor]:
        adapters = self.adapters[level]
        return own | {
            name: adapters.get_submodule(name)(own[donor]).lerp(own[name], self.keep)
            for name, donor in self.donors.items()
        }


def _padded(features: Tensor) -> Tensor:
    """To multiples of 8, or the levels would not line up."""
    more_x, more_y = (-size % 8 for size in features.shape[2:])
    return functional.pad(features, (0, more_y, 0, more_x)) if more_x or more_y else features
