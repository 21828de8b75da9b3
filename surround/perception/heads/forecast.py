"""The map from which ImplicitO's decoder reads."""

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from surround.data.futures import Scope
from surround.engine.parts import PARTS
from surround.engine.settings import PositiveInt
from surround.forecast.decoder import USUAL_SPEED, Decoder
from surround.geometry import VoxelGrid
from surround.perception.branches import Branch
from surround.perception.heads.detection import CenterHead
from surround.perception.heads.motion import SIGHTING
from surround.perception.layers import full_precision, voxel_indices

OBJECT_CHANNELS, OBJECT_REACH = 9, 2.5
"""The reach is the standard deviation, in metres, of the patch that an object is painted on."""


@PARTS.register_module()
class ForecastHead(nn.Module):
    """Gives [B, X, Y, channels] maps, for its `decoder` to answer queries from.

    If the model's detection head follows objects, their velocities are painted in too.

    Args:
        hidden: the width of the decoder.
        offsets: ImplicitO's K. With 0, a query reads the map only where it asks.
        road_map: also read a raster of the scene's road mask.
    """

    centers: Tensor
    is_forecast: Tensor

    def __init__(
        self,
        grid: VoxelGrid,
        bev_grid: VoxelGrid,
        in_channels: int,
        detector: CenterHead | None,
        channels: PositiveInt = 64,
        hidden: PositiveInt = 64,
        offsets: Annotated[int, Meta(ge=0, le=64)] = 4,
        scope: Scope = Scope(),  # noqa: B008 (it is frozen)
        road_map: bool = False,
    ) -> None:
        super().__init__()
        self.grid, self.bev_grid, self.scope, self.road_map = grid, bev_grid, scope, road_map
        self.paints = bool(detector and detector.matcher)
        inputs = in_channels + 2 + OBJECT_CHANNELS * self.paints + road_map
        self.branch = Branch(inputs, (channels, channels, 3 * channels // 2), channels, blocks=1)
        self.skip = nn.Conv2d(inputs, channels, 1)
        self.decoder = Decoder(bev_grid, channels, hidden, offsets)
        cells = voxel_indices(bev_grid, torch.device("cpu"))[:: bev_grid.shape[2]]
        self.register_buffer("centers", bev_grid.to_metres(cells + 0.5), persistent=False)
        if detector and self.paints:
            tasks = detector.task_of[torch.isin(detector.labels, torch.tensor(scope.labels))]
            is_forecast = torch.isin(torch.arange(detector.tasks), tasks).float()
            self.register_buffer("is_forecast", is_forecast, persistent=False)

    def forward(self, features: Tensor, objects: Tensor | None, roads: Tensor | None) -> Tensor:
        """`objects` [B, N, 9] are sightings, and `roads` [B, X, Y] is on the output grid."""
        frames, _, size_x, size_y = features.shape
        planes = [self.bev_grid.to_unit(self.centers)[:, :2].expand(frames, -1, -1)]
        if objects is not None:
            planes.append(self._painted(objects))
        if self.road_map and roads is not None:
            planes.append(self._resampled(roads))
        extra = torch.cat(planes, 2).unflatten(1, (size_x, size_y)).permute(0, 3, 1, 2)
        full = torch.cat([features, extra.to(features.dtype)], 1)
        maps = self.branch(full) + self.skip(full)
        return maps.permute(0, 2, 3, 1).float().contiguous()

    @full_precision
    def _painted(self, objects: Tensor) -> Tensor:
        """[B, cells, 9]: how surely an object is near, and its place, velocity and heading."""
        center, velocity, heading, score, task, _ = objects.split(SIGHTING, -1)
        here, score = self.centers[:, :2], score * self.is_forecast[task.long()]
        xx, yy = ((here[:, None, axis] - center[:, None, :, axis]).square() for axis in (0, 1))
        weight = score.mT * ((xx + yy) / (-2 * OBJECT_REACH**2)).clamp(min=-10).exp()
        nearness, nearest = weight.max(2, keepdim=True)
        traits = torch.cat([center, velocity / USUAL_SPEED, heading, score], 2)
        center, rest = traits.gather(1, nearest.expand(-1, -1, 7)).tensor_split([2], 2)
        apart = (center - here) / OBJECT_REACH
        is_near = (20 * nearness).clamp(max=1)
        return torch.cat([nearness, is_near, is_near * apart, is_near * rest], 2)

    @full_precision
    def _resampled(self, roads: Tensor) -> Tensor:
        """[B, cells, 1]: 1 on the road, -1 off it, and 0 beyond the raster."""
        places = self.grid.to_unit(self.centers)[:, [1, 0]].expand(len(roads), 1, -1, -1)
        return functional.grid_sample(2 * roads[:, None] - 1, places, align_corners=False)[:, 0].mT
