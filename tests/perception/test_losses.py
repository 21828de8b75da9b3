import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from surround.classes import DETECTION_LABELS, FREE, UNKNOWN
from surround.data.clips import Draw
from surround.data.nuscenes import NuScenes
from surround.geometry import VoxelGrid
from surround.perception.depth_net import DepthBins
from surround.perception.heads.detection import (
    CenterHead,
    DetectionMaps,
    candidates,
    circle_nms,
    decode_boxes,
)
from surround.perception.losses import all_losses
from surround.perception.losses.depth import (
    Returns,
    every_depth_loss,
    nearest_depth_loss,
    segment_loss,
    sighted,
)
from surround.perception.losses.detection import detection_losses, draw_heat, gaussian_radius
from surround.perception.losses.occupancy import occupancy_losses
from surround.perception.losses.sandwich import (
    barrier,
    sample_beams,
    sample_headroom,
    sandwich_losses,
)
from surround.perception.runs import Run
from surround.perception.samples import BatchMaker
from surround.truth import Truth

HEADS = ["detection", "occupancy", "sdf", "forecast"]
TURNING = {"augmentation.bev": dict(turn_deg=180, scale=(0.9, 1.1), flip=0.5)}


def make_batch(config, draws=((0, 1), (4, 2)), **overrides):
    settings = Run.of(config, overrides).settings
    return BatchMaker(NuScenes(settings.data_root), settings, HEADS)(
        [Draw(*draw) for draw in draws]
    )


def colors_at_returns(batch):
    """[cameras, returns]: the brightness of the pixel that each falls on, or NaN."""
    views, points = batch.views, batch.targets.points
    returns = sighted(views, points, torch.arange(points.shape[1])[None], *views.images.shape[1:3])
    colors = torch.full((len(views.images), points.shape[1]), torch.nan)
    image = returns.patch // views.images[0, ..., 0].numel()
    colors[image, returns.label] = views.images.float().mean(-1).take(returns.patch)
    return colors


@pytest.mark.parametrize("labels", ["occ3d", "scan"])
@pytest.mark.parametrize("seed", range(4))
def test_case_9_augmentation_moves_every_target_together(config, labels, seed):
    overrides = {
        "image_size": (96, 176),
        "sandwich.points": 9999,
        "camera_mask": False,
        "data.labels": labels,
    }
    batch = make_batch(config, [(1, seed)], **TURNING, **overrides)
    grid = Run.of(config).settings.grid.build()
    targets = batch.targets
    points, point_labels = targets.surface[0], targets.surface_labels[0]
    voxels = targets.semantics[0][tuple(grid.to_voxels(points).long().T)]
    assert (voxels[voxels != UNKNOWN] < FREE).float().mean() > 0.85

    center, size, yaw, _ = targets.boxes[0].split([3, 3, 1, 2], 1)
    offset = points[np.isin(point_labels, DETECTION_LABELS)][:, None] - center
    ahead = offset[..., 0] * yaw.T.cos() + offset[..., 1] * yaw.T.sin()
    aside = offset[..., 1] * yaw.T.cos() - offset[..., 0] * yaw.T.sin()
    in_box = ((ahead.abs() < size[:, 0] / 2 + 0.1) & (aside.abs() < size[:, 1] / 2 + 0.1)).any(1)
    assert len(in_box) > 20 and in_box.all()

    plain = make_batch(config, [(1, seed)], augmentation=None, **overrides)
    seen, wanted = (colors_at_returns(each) for each in (batch, plain))
    both = (seen + wanted).isfinite()
    assert (seen - wanted)[both].abs().mean() < 0.5 * (seen - wanted.roll(1, 1)).abs().nanmean()
    assert targets.normals[0][point_labels == 11, 2].nanmedian() > 0.99


def test_a_clip_shares_one_augmentation_so_its_poses_line_up(config):
    batch = make_batch(config, [(0, 7), (1, 7)], **TURNING)
    assert torch.equal(*batch.views.intrinsics.chunk(2))
    poses, boxes = batch.views.world_from_key.float(), batch.targets.boxes
    moved = boxes[0, :, :3] + 0.5 * torch.nn.functional.pad(boxes[0, :, 7:], (0, 1))
    first, second = (
        x @ pose[:3, :3].T + pose[:3, 3]
        for x, pose in zip((moved, boxes[1, :, :3]), poses, strict=True)
    )
    assert torch.cdist(first, second).nan_to_num(9).amin(1).median() < 0.05


def test_the_camera_mask_is_a_config_key(config, towns):
    masked, unmasked = (
        make_batch(config, camera_mask=use, augmentation=None).targets for use in (True, False)
    )
    labels = NuScenes(towns).occupancy(0)
    assert ((masked.semantics[0] != UNKNOWN).numpy() == labels.mask_camera).all()
    assert (unmasked.semantics[0].numpy() == labels.semantics).all()
    assert not unmasked.observed[0][(labels.semantics == FREE) & ~labels.mask_lidar].any()


def losses_and_gradients(config, batch, dtype=None):
    # A soft penalty, so that a term that is met does not round to zero.
    run = Run.of(config, {"sandwich.alpha": 2, "model.depth_net.deformable": True})
    model = run.build_model()
    torch.nn.init.constant_(model.heads["sdf"].distance.bias, -0.5)  # a road that beams run into
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        losses = all_losses(model, model(batch.views), batch, run.settings)
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert all(loss.isfinite() for loss in losses.values())
    return {name for name, loss in losses.items() if loss != 0}


def test_case_12_missing_supervision_adds_nothing(config):
    batch = make_batch(config, ((0, 1), (7, 2)))
    targets = batch.targets
    no_scan = dict(
        points=targets.points * torch.nan,
        surface=targets.surface[:, :0],
        normals=targets.normals[:, :0],
        surface_labels=targets.surface_labels[:, :0],
    )
    no_labels = dict(
        semantics=torch.full_like(targets.semantics, UNKNOWN), observed=targets.observed & False
    )
    no_boxes = dict(
        box_labels=torch.full_like(targets.box_labels, UNKNOWN),
        is_annotated=targets.is_annotated & False,
    )

    def active(**changes):
        return losses_and_gradients(config, replace(batch, targets=replace(targets, **changes)))

    everything = active()
    assert everything == set(vars(Run.of(config).settings.loss_weights))
    no_future = dict(query_weights=targets.query_weights * torch.nan)
    assert active(**no_scan, **no_labels, **no_boxes, **no_future) == set()
    assert everything - active(**no_future) == {"future", "flow", "offset"}
    assert everything - active(**no_scan) == {"depth", "segment", "surface", "normal"}
    assert everything - active(**no_labels) == {
        "occupancy",
        "lovasz",
        "inside",
        "joint",
        "headroom",
    }
    assert everything - active(box_labels=no_boxes["box_labels"]) == {
        "box",
        "velocity",
        "attribute",
    }
    assert everything - active(
        boxes=targets.boxes.index_fill(2, torch.tensor([7, 8]), torch.nan)
    ) == {"velocity"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_case_13_half_precision_does_not_overflow(config, dtype):
    batch, run = make_batch(config), Run.of(config)
    losses_and_gradients(config, batch, dtype)
    logits = (
        (30 * torch.randn(*batch.targets.semantics.shape, 18).sign()).to(dtype).requires_grad_()
    )
    field = run.build_model()(batch.views).sdf
    volume = (30 * field.volume.detach().sign()).to(dtype).requires_grad_()
    losses = occupancy_losses(logits, batch.targets.semantics)
    losses |= sandwich_losses(replace(field, volume=volume), batch.targets, run.settings.sandwich)
    sum(losses.values()).backward()
    assert all(tensor.isfinite().all() for tensor in (*losses.values(), logits.grad, volume.grad))
    assert barrier(torch.tensor([-1.0, 0, 900])).tolist() == pytest.approx([np.exp(-1), 1, 901])


def test_outside_samples_lie_in_empty_space(config, towns):
    targets = make_batch(config, [(0, 0)], augmentation=None).targets
    labels = NuScenes(towns).occupancy(0)
    points, _ = sample_beams(targets, labels.grid, 2000)
    origin = targets.origin[0].numpy()
    assert len(points) > 1000
    assert (Truth(NuScenes(towns)).mesh(0).cast(origin, points.numpy() - origin).distance > 1).all()
    voxels = tuple(labels.grid.index(sample_headroom(targets, labels.grid, 9000)[0].numpy()).T)
    assert (
        len(voxels[0]) > 100
        and not labels.mask_camera[voxels].any()
        and (labels.semantics[voxels] == FREE).all()
    )


def lovasz_softmax(log_chance, labels):
    """With a third class that is never predicted, as two would mean occupied and free."""
    return occupancy_losses(torch.nn.functional.pad(log_chance, (0, 1), value=-99), labels.byte())[
        "lovasz"
    ]


def test_lovasz_is_one_minus_iou_at_the_corners_and_the_mean_over_thresholds_between():
    labels, chance = torch.randint(3, (40,)), torch.rand(40, 4).softmax(1)
    wanted = []
    for label in range(3):
        errors = ((labels == label).float() - chance[:, label]).abs()
        wrong = errors >= torch.linspace(0, 1, 20001)[1:, None]
        wanted.append((wrong.sum(1) / (wrong | (labels == label)).sum(1)).mean())
    assert lovasz_softmax(chance.log(), labels).item() == pytest.approx(np.mean(wanted), abs=1e-3)
    hard = torch.eye(2)[[0, 0, 0, 1]].log()
    assert lovasz_softmax(hard, torch.tensor([0, 0, 1, 1])).item() == pytest.approx(
        (1 / 3 + 1 / 2) / 2
    )


def test_each_depth_loss_settles_where_it_should():
    bins, logits = DepthBins(1, 5, 1), torch.zeros(2, 1, 4, 1, 2, requires_grad=True)
    returns = Returns(torch.tensor([0, 0, 1]), torch.tensor([1.75, 3.5, 90]), torch.zeros(3).long())
    optimizer = torch.optim.Adam([logits], lr=0.3)
    for _ in range(300):
        optimizer.zero_grad()
        every_depth_loss(logits[0], returns, bins).backward()
        nearest_depth_loss(logits[1], returns, bins).backward()
        optimizer.step()
    every, nearest = logits.detach().softmax(2)[:, 0, :, 0].mT
    assert_allclose(every, [(0.375, 0.125, 0.5, 0), (0, 0, 0, 1)], atol=0.01)
    assert_allclose(nearest, [(1, 0, 0, 0), (0.25, 0.25, 0.25, 0.25)], atol=0.01)


def test_a_rare_class_gets_more_than_its_share_of_the_segment_loss():
    labels = torch.tensor([11] * 9960 + [7] * 60 + [UNKNOWN] * 500)
    logits = torch.zeros(1, FREE, 1, 1, requires_grad=True)
    segment_loss(logits, Returns(labels * 0, labels.float(), labels)).backward()
    share = 1 / FREE - logits.grad.flatten()
    assert share[7].item() == pytest.approx(6 / (6 + 99.6), rel=1e-3)


def test_settled_voxels_still_count_toward_their_class():
    labels, chance = torch.tensor([1] * 9 + [0]), torch.tensor([[0.0, 1]] * 8 + [[1, 0]] * 2)
    assert lovasz_softmax(chance.log(), labels).item() == pytest.approx((1 / 2 + 1 / 9) / 2)


def test_the_radius_is_the_least_of_centerpoints_three_roots():
    sizes = torch.tensor(list(itertools.product([0.5, 2.0, 5.0, 11.0, 40.0], repeat=2)))
    total, area, o = sizes.sum(1), sizes.prod(1), 0.1
    roots = (
        (total + (total**2 - 4 * area * (1 - o) / (1 + o)).sqrt()) / 2,
        (2 * total + (4 * total**2 - 16 * (1 - o) * area).sqrt()) / 2,
        (-2 * o * total + (4 * o**2 * total**2 + 16 * o * (1 - o) * area).sqrt()) / 2,
    )
    assert torch.equal(gaussian_radius(sizes), torch.stack(roots).amin(0).long().clamp(min=2))


def test_heat_is_clipped_at_the_edge_and_merged_by_maximum():
    zeros = torch.zeros(2).long()
    heat = draw_heat(
        torch.Size((1, 7, 2, 1)), zeros, torch.tensor([[0, 0], [3, 0]]), zeros, zeros + 2
    )
    one, two = np.exp(-np.array([1, 4]) / (2 * (5 / 6) ** 2))
    assert_allclose(heat[0, :, 0, 0], [1, one, one, 1, one, two, 0], rtol=1e-6)


def test_case_6_minimising_the_loss_decodes_to_the_true_box(config):
    grid = VoxelGrid.from_ranges((-14.4, 36.8, 0.8), (-12.8, 12.8, 0.8), (-1, 5.4, 6.4))
    head = CenterHead(grid, 1, 1, 1, min_score=0.2)
    box = [20.2, 5.0, 0.7, 4.4, 1.8, 1.5, 2.5, 2.0, -1.0]
    targets = replace(
        make_batch(config, [(0, 0)]).targets,
        boxes=torch.tensor([[box]]),
        box_labels=torch.tensor([[4]]),
        attributes=torch.tensor([[2]]),
    )
    maps = DetectionMaps(
        *(torch.zeros(1, 64, 32, *tail, requires_grad=True) for tail in ([10], [6, 10], [6, 8]))
    )
    optimizer = torch.optim.Rprop(
        (maps.heat, maps.code, maps.attribute), lr=0.1, step_sizes=(1e-5, 0.3)
    )
    for _ in range(60):
        optimizer.zero_grad()
        sum(detection_losses(maps, targets, head).values()).backward()
        optimizer.step()
    with torch.no_grad():
        maps.heat[0, 44, 22, 0] = 1  # a confident neighbour must merge into the same box
    found = decode_boxes(candidates(maps, head, 0), head.min_score)
    assert (len(found), found.label[0], found.attribute[0]) == (1, 4, 2)
    assert_allclose(
        [*found.center[0], *found.size[0], found.yaw[0], *found.velocity[0, :2]], box, atol=0.01
    )


def test_nms_equals_the_greedy_loop():
    centers, groups, kept = torch.rand(200, 2) * 8, torch.randint(2, (200,)), []
    for i in range(200):
        if all(groups[i] != groups[j] or (centers[i] - centers[j]).norm() >= 1 for j in kept):
            kept.append(i)
    assert circle_nms(centers, torch.ones(200), groups).nonzero()[:, 0].tolist() == kept
