"""The other ops, and the losses and decoding built on them, each against its plain form."""

from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor

from surround.bench.drives import drive, run_on
from surround.bench.floors import floor_ms
from surround.bench.timing import Bench, Row, race
from surround.data.clips import Draw
from surround.geometry.pose import fan_of_rays
from surround.perception.heads import sdf
from surround.perception.heads.detection import CenterHead, candidates, decode_boxes
from surround.perception.layers import voxel_indices
from surround.perception.losses.sandwich import sandwich_losses
from surround.perception.samples import BatchMaker, Targets
from surround.perception.settings import Settings
from surround_ops.ray_cast import first_hits
from surround_ops.trilinear import trilinear
from surround_ops.trilinear.reference import trilinear_reference
from surround_ops.voxel_loss import voxel_losses
from surround_ops.voxel_loss.reference import voxel_losses_reference
from surround_ops.warp import warp
from surround_ops.warp.reference import warp_reference
from surround_ops.winograd import transform_weight, winograd_conv

FIELD_CHANNELS = 32


def rows(bench: Bench) -> Iterator[Row]:
    with drive(1, bench.quick) as scene:
        settings = run_on("surround_r50", scene, bench.sizes[0], bench.quick).settings
        targets = BatchMaker(scene, settings, ["sdf"])([Draw(0)]).targets
    for device in bench.devices:
        torch.manual_seed(0)
        own = targets.to(torch.device(device))
        contest = partial(race, repeats=bench.repeats(5), device=device)
        for kind in (_field_rows, _voxel_rows, _map_rows):
            yield from kind(settings, own, contest)


def _field_rows(settings: Settings, targets: Targets, contest: Callable[..., Row]) -> Iterator[Row]:
    """The baselines' volume lies channels first, in which `grid_sample` is fastest."""
    grid, device = settings.grid.build(), targets.points.device
    head = sdf.SdfHead(grid, grid, 1, 1, FIELD_CHANNELS).to(device)
    torch.nn.init.normal_(head.distance.weight, std=0.02)
    volume = head.field(
        0.3 * torch.randn(1, *grid.shape, FIELD_CHANNELS, device=device)
    ).volume.detach()
    planar = volume.movedim(-1, 1).contiguous().movedim(1, -1)
    points = (torch.rand(4 * settings.sandwich.points, 3) * torch.tensor(grid.shape)).to(device)
    frame = points.new_zeros(len(points), dtype=torch.long)

    def eikonal(lookup: Callable[..., Tensor], volume: Tensor) -> None:
        values = lookup(volume.requires_grad_(), frame, points.requires_grad_())
        (slope,) = torch.autograd.grad(values.tanh().sum(), points, create_graph=True)
        torch.autograd.grad(slope.norm(dim=1).sum(), volume)

    def sandwich(lookup: Callable[..., Tensor], volume: Tensor) -> None:
        with patch.object(sdf, "trilinear", lookup):
            field = sdf.Field(volume.requires_grad_(), head)
            terms = sandwich_losses(field, targets, settings.sandwich)
        torch.autograd.grad(list(terms.values()), [volume, *head.trunk.parameters()])

    @torch.no_grad()
    def every_subgrid_point() -> None:
        voxels = voxel_indices(grid, device)
        sdf.Field(volume, head).deepest(voxels, voxels.new_zeros(len(voxels)))

    corners = 8 * len(points) * FIELD_CHANNELS * 4
    floor = floor_ms(device.type, volume, 3 * corners)
    for name, work, least in (
        ("trilinear with its slope", eikonal, floor),
        ("sandwich loss", sandwich, None),
    ):
        ours, theirs = partial(work, trilinear, volume), partial(work, trilinear_reference, planar)
        rival = (
            ("autograd through grid_sample", theirs) if _has_second_derivative() else (None, None)
        )
        yield contest(f"{name}, forward and backward", ours, *rival, floor_ms=least)
    field = sdf.Field(volume, head)
    reading = grid.size * sum(weights.numel() for weights in head.trunk.parameters())
    yield contest(
        "occupancy from the SDF",
        *(
            lambda: field.occupancy(0, field.at_centers(0)),
            "searching every voxel's sub-grid",
            every_subgrid_point,
        ),
        floor_ms=floor_ms(device.type, volume, multiply_adds=reading),
    )


def _has_second_derivative() -> bool:
    """`grid_sample` has none in torch 2.11."""
    volume, point = (torch.ones(shape, requires_grad=True) for shape in ((1,) * 5, (1, 3)))
    value = trilinear_reference(volume, torch.zeros(1, dtype=torch.long), point)
    try:
        torch.autograd.grad(value, point, create_graph=True)[0].sum().backward()
    except RuntimeError:
        return False
    return True


def _voxel_rows(_: Settings, targets: Targets, contest: Callable[..., Row]) -> Iterator[Row]:
    labels, solid = targets.semantics.flatten(), targets.is_solid[0]
    logits = torch.randn(len(labels), 18, device=labels.device, requires_grad=True)

    def both_ways(losses: Callable[..., tuple[Tensor, Tensor]]) -> None:
        torch.autograd.grad(losses(logits, labels, logits.new_ones(18)), logits)

    yield contest(
        "cross-entropy and Lovász, forward and backward",
        *(partial(both_ways, voxel_losses), "a sort for each class"),
        partial(both_ways, voxel_losses_reference),
        floor_ms=floor_ms(labels.device.type, logits, logits, logits),
    )
    rays = torch.tensor(
        fan_of_rays(torch.linspace(-0.5, 0.2, 40).tolist(), 360), device=solid.device
    )
    origin = rays.new_tensor([solid.shape]) / 2
    yield contest(
        f"casting {len(rays):,} rays", partial(first_hits, solid, origin, rays), None, None
    )


def _map_rows(settings: Settings, targets: Targets, contest: Callable[..., Row]) -> Iterator[Row]:
    grid, device = settings.grid.build(), targets.points.device
    size = list(grid.shape[:2])
    maps = torch.tensor([[[0.99, 0.1, 5], [-0.1, 0.99, 9]]], device=device)
    history = torch.rand(1, *size, 64, device=device)
    ours, theirs = (partial(each, history, maps, size) for each in (warp, warp_reference))
    floor = floor_ms(device.type, history, history)
    yield contest("warping a frame of history", ours, "grid_sample", theirs, floor_ms=floor)

    features = torch.rand(1, *size, 128, device=device).permute(0, 3, 1, 2)
    head = CenterHead(grid, 128, 1, min_score=0).to(device).requires_grad_(False)
    found = head(features)
    yield contest(
        "decoding boxes, with NMS", lambda: decode_boxes(candidates(found, head, 0), 0), None, None
    )
    if device.type == "cpu":
        conv = torch.nn.Conv2d(128, 128, 3, padding=1).requires_grad_(False)
        ours = partial(winograd_conv, features, transform_weight(conv.weight), conv.bias)
        floor = floor_ms("cpu", multiply_adds=features.numel() * 128 * 9 / 4)
        yield contest(
            "a 3x3 convolution by Winograd", ours, "conv2d", partial(conv, features), floor_ms=floor
        )
