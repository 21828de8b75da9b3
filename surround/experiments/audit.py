"""How well a drive's scans fit together: label it without one scan, and test that one on it."""

from typing import Self

import numpy as np
import torch
from torch import nn
from tqdm import trange

from surround.classes import FREE, GROUND_LABELS, OTHER_FLAT, ROAD
from surround.data.nuscenes import NuScenes, Sweep
from surround.data.occupancy import Occupancy
from surround.data.scan import Scan
from surround.data.surface import Surface
from surround.engine.devices import default_device
from surround.errors import InputError
from surround.labels.maker import LabelMaker
from surround.mesh.beams import trace_sdf, trace_voxels
from surround.metrics.occupancy import OccupancyScorer
from surround.perception.heads.sdf import Field, SdfHead
from surround.perception.losses.sandwich import sandwich_losses
from surround.perception.samples import Targets, surface_targets, voxel_targets
from surround.perception.settings import LossWeights, Sandwich
from surround.report import Cell, Scores, Table

REACH = 30.0
VOXEL_CHANNELS, VOLUME_LR, NETWORK_LR = 4, 0.1, 2e-3
MEASURES = {
    "height_change_m": "Height recovered, first frame to last (m)",
    "road_voxels_per_column": "Road voxels a road column, mean over the frames",
    "road_voxels_per_column_worst": "and in the worst frame",
    "miou": "mIoU against gts/, where our labels are observed (%)",
    "miou_camera_mask": "and within the camera mask of gts/, unobserved counting as free (%)",
    "own_class": "Left-out scan: static returns within 30 m in a voxel of their class (%)",
    "voxel_error_m": "Left-out scan: median beam-depth error of the voxels (m)",
    "sdf_error_m": "and of an SDF fitted to the other scans (m)",
}


class _WithoutScan(NuScenes):
    left_out: int

    @classmethod
    def of(cls, scene: NuScenes, i: int) -> Self:
        vars(copy := cls.__new__(cls)).update(vars(scene), left_out=i)
        return copy

    def scan(self, i: int) -> Scan | None:
        return None if i == self.left_out else super().scan(i)

    def sweeps(self, i: int) -> list[Sweep]:
        """None between the frames on either side, which would all but repeat the scan."""
        times = self.timestamps_us[max(self.left_out - 1, 0) : self.left_out + 2]
        return [each for each in super().sweeps(i) if not times[0] < each.timestamp_us < times[-1]]


def audit(scene: NuScenes, maker: LabelMaker, steps: int) -> Scores:
    """The keys of `MEASURES` that the scene allows. `steps` fit the SDF; 0 leaves it out."""
    maker.require_memory()
    scanned = [i for i in range(len(scene)) if scene.scan(i)]
    if len(scanned) < 2:
        raise InputError(f"{scene.root}: the scene needs at least two frames with scans")
    i = scanned[len(scanned) // 2]
    scan, others = scene.scan(i), _WithoutScan.of(scene, i)
    assert scan is not None
    occupancy, surface = maker.label(maker.open(others), i)
    scan = scan[maker.grid.contains(scan.points)]
    scores = _all_frames(scene, maker)

    is_static = (scan.labels >= min(GROUND_LABELS)) & (scan.labels < FREE)
    near = scan[is_static & (np.hypot(*scan.points[:, :2].T) < REACH)]
    if len(near):
        found = occupancy.semantics[*maker.grid.index(near.points).T]
        scores["own_class"] = 100 * float((found == near.labels).mean())
    beams = scan.points - scan.origin
    depth = np.linalg.norm(beams, axis=1)
    rays = maker.grid, scan.origin, beams / depth[:, None]
    traced = {"voxel_error_m": trace_voxels(occupancy.semantics, *rays)[0]}
    if steps:
        field = fit_field(occupancy, surface, steps)
        traced["sdf_error_m"] = trace_sdf(lambda points: _read(field, points), *rays)[0]
    return scores | {key: float(np.median(np.abs(each - depth))) for key, each in traced.items()}


def audit_table(scores: Scores) -> Table:
    rows: list[list[Cell]] = [
        [name, scores[key]] for key, name in MEASURES.items() if key in scores
    ]
    return Table("Labels from this drive", ["", "measured"], rows, decimals=3)


def fit_field(occupancy: Occupancy, surface: Surface, steps: int) -> Field:
    """The model's SDF head, on a volume that is learnt directly with the sandwich loss."""
    torch.manual_seed(0)
    grid, device, rng = occupancy.grid, default_device(), np.random.default_rng(0)
    head = SdfHead(grid, grid, 1, 1, VOXEL_CHANNELS, hidden=32, octaves=0).to(device)
    volume = nn.Parameter(torch.zeros(1, *grid.shape, VOXEL_CHANNELS, device=device))
    groups: list[dict] = [{"params": [volume], "lr": VOLUME_LR}, {"params": head.parameters()}]
    optimizer = torch.optim.Adam(groups, NETWORK_LR, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, steps)
    weights, sandwich, voxels = LossWeights(), Sandwich(), voxel_targets(occupancy, False)
    for _ in trange(steps, desc="fit", leave=False):
        own = surface_targets(surface, occupancy, grid, sandwich.points, rng)
        targets = Targets.only(own | voxels).to(device)
        losses = sandwich_losses(head.field(volume), targets, sandwich)
        optimizer.zero_grad()
        torch.stack(
            [getattr(weights, name) * loss for name, loss in losses.items()]
        ).sum().backward()
        optimizer.step()
        schedule.step()
    return head.field(volume.detach())


@torch.no_grad()
def _read(field: Field, points: np.ndarray) -> np.ndarray:
    at = torch.tensor(points, dtype=torch.float32, device=field.volume.device)
    return field.distance(at, at.new_zeros(len(at), dtype=torch.long)).cpu().numpy()


def _all_frames(scene: NuScenes, maker: LabelMaker) -> Scores:
    drive, thickness = maker.open(scene), []
    scorers = {"miou": OccupancyScorer(), "miou_camera_mask": OccupancyScorer()}
    for i in trange(len(scene), desc="labels", leave=False):
        ours, _ = maker.label(drive, i)
        road = ROAD if (ours.semantics == ROAD).any() else OTHER_FLAT
        if (counts := (ours.semantics == road).sum(axis=2)).any():
            thickness.append(float(counts[counts > 0].mean()))
        if (truth := scene.occupancy(i)) and truth.grid == ours.grid:
            observed = Occupancy(ours.grid, truth.semantics, ours.mask_lidar, ours.mask_lidar)
            scorers["miou"].update(ours.semantics, observed)
            scorers["miou_camera_mask"].update(ours.semantics, truth)
    scores = {key: scorer.compute()["miou"] for key, scorer in scorers.items() if scorer.frames}
    if thickness:
        scores["road_voxels_per_column"] = float(np.mean(thickness))
        scores["road_voxels_per_column_worst"] = max(thickness)
    return scores | {"height_change_m": float(drive.drive.rises[-1])}
