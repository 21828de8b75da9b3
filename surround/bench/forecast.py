"""ImplicitO's queries, against decoding the whole grid for the whole horizon."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from surround.bench.drives import QUICK_GRID
from surround.bench.timing import Bench, Row, race
from surround.data.futures import Scope
from surround.forecast.decoder import Decoder
from surround.forecast.field import Forecast
from surround.geometry import OCC3D_GRID

WIDTH, OFFSETS, COUNTS = 64, 4, (2_000, 100_000)


def rows(bench: Bench) -> Iterator[Row]:
    grid, scope = QUICK_GRID if bench.quick else OCC3D_GRID, Scope()
    cells = grid.with_voxel_size(2 * grid.voxel_size[0])
    for device in bench.devices:
        maps = torch.randn(1, *cells.shape[:2], WIDTH, device=device)
        decoder = Decoder(cells, WIDTH, WIDTH, OFFSETS).to(device)
        forecast = Forecast(partial(decoder.read, maps), grid, scope, torch.device(device))
        dense = _dense(len(scope.times_s)).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for count in COUNTS[: 2 - bench.quick]:
            spans = torch.tensor([grid.upper[0], grid.upper[1], scope.horizon_s])
            queries = (spans * (torch.rand(count, 3) - torch.tensor([0.5, 0.5, 0]))).to(device)
            yield race(
                f"forecast, {count:,} queries",
                partial(forecast, queries),
                f"a dense decoder, {grid.shape[0]}x{grid.shape[1]}x{len(scope.times_s)}",
                partial(_decode, dense, maps),
                bench.repeats(15),
                device,
            )


def _dense(times: int) -> nn.Module:
    """A small one: one convolution on the map and one on the grid, shared by all times."""
    return nn.Sequential(
        nn.Conv2d(WIDTH, WIDTH, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Conv2d(WIDTH, WIDTH, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(WIDTH, 3 * times, 1),
    )


@torch.no_grad()
def _decode(dense: nn.Module, maps: Tensor) -> Tensor:
    return dense(maps.permute(0, 3, 1, 2))
