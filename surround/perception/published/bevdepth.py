"""Where each tensor of BEVDepth R50 with two key frames goes."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from surround.errors import InputError
from surround.perception.depth_net import CAMERA_VALUES
from surround.perception.heads.detection import TASKS
from surround.perception.published.heads import OUTPUTS
from surround.perception.published.transfer import Transfer

SCALE, CROPPED_ROWS, WIDTH = 0.44, 140, 704
"""From 1600x900 to its input."""
GEOMETRY = {
    "voxel_size": (0.8, 0.8, 8),
    "voxel_coord": (-50.8, -50.8, -1),
    "voxel_num": (128, 128, 1),
    "frustum": (WIDTH - 1, 255, 57.5, 1),
}
"""The last values of its buffers, which our config states."""
BRANCH_NAMES = ("reg", "height", "dim", "rot", "vel", "heatmap")


def fill(move: Transfer) -> None:
    for name, wanted in GEOMETRY.items():
        last = move.take(f"backbone.{name}").flatten()[-len(wanted) :]
        if not torch.allclose(last, last.new_tensor(wanted)):
            raise InputError(f"its {name} ends in {last.tolist()}, not {wanted}")
    move.resnet("backbone.img_backbone")
    _stacked_neck(move, "neck", "backbone.img_neck", same_size=2, turned=False)
    _depth_net(move, "backbone.depth_net")
    move.block("branches.stem", "head.trunk.conv1", "head.trunk.bn1", turned=True)
    for stage, n in itertools.product(range(3), range(2)):
        move.residual(f"branches.stages.{stage}.{n}", f"head.trunk.layer{stage + 1}.{n}", True)
    _stacked_neck(move, "branches.neck", "head.neck", same_size=0, turned=True)
    _head(move, "heads.detection")


def _stacked_neck(move: Transfer, ours: str, theirs: str, same_size: int, turned: bool) -> None:
    """The path that keeps its size is a transposed convolution there, and a plain one here."""
    for n in range(4):
        weight = move.take(f"{theirs}.deblocks.{n}.0.weight")
        weight = weight.transpose(0, 1) if n == same_size else weight
        move.put(f"{ours}.paths.{n}.0.weight", weight.mT if turned else weight)
        move.norm(f"{ours}.paths.{n}.1", f"{theirs}.deblocks.{n}.1", eps=1e-3)


def _depth_net(move: Transfer, theirs: str) -> None:
    move.block("depth_net.reduce", f"{theirs}.reduce_conv.0", f"{theirs}.reduce_conv.1")
    move.layer("depth_net.context.0", f"{theirs}.context_conv")
    gain, offset = move.norm_as_line(f"{theirs}.bn")
    matrix, constant = _camera_vector()
    line = gain[:, None] * matrix, gain * constant + offset
    for path in ("depth", "context"):
        mlp, gate = f"{theirs}.{path}_mlp", f"{theirs}.{path}_se"
        layers = (
            _then(line, _line(move, f"{mlp}.fc1")),
            _then(_line(move, f"{mlp}.fc2"), _line(move, f"{gate}.conv_reduce")),
            _line(move, f"{gate}.conv_expand"),
        )
        for n, (weight, bias) in enumerate(layers):
            move.put(f"depth_net.{path}_gate.gate.{2 * n}.weight", weight)
            move.put(f"depth_net.{path}_gate.gate.{2 * n}.bias", bias)

    ours, theirs = "depth_net.depth", f"{theirs}.depth_conv"
    for n in range(3):
        move.residual(f"{ours}.{n}", f"{theirs}.{n}")
    for n in range(4):
        path = f"{theirs}.3.aspp{n + 1}"
        move.block(f"{ours}.3.paths.{n}", f"{path}.atrous_conv", f"{path}.bn")
    gain, offset = move.norm_as_line(f"{theirs}.3.global_avg_pool.2")
    weight = move.take(f"{theirs}.3.global_avg_pool.1.weight")
    move.put(f"{ours}.3.whole.1.weight", gain.view(-1, 1, 1, 1) * weight)
    move.put(f"{ours}.3.whole.1.bias", offset)
    move.block(f"{ours}.3.merge", f"{theirs}.3.conv1", f"{theirs}.3.bn1")
    move.layer(f"{ours}.4.offsets", f"{theirs}.4.conv_offset")
    move.put(f"{ours}.4.conv.weight", move.take(f"{theirs}.4.weight").flatten(1)[..., None, None])
    move.layer(f"{ours}.5", f"{theirs}.5")


def _camera_vector() -> tuple[Tensor, Tensor]:
    """Its 27 numbers about a camera as a matrix and a constant, applied to our 18.

    Ours are the input's intrinsics over its width, and the pose. Its own are the whole image's
    fx, fy, cx and cy, the resizing and the crop, the BEV augmentation, and the pose.
    """
    matrix = torch.zeros(27, CAMERA_VALUES, dtype=torch.float64)
    matrix[range(4), [0, 4, 2, 5]] = WIDTH / SCALE
    matrix[range(15, 27), range(6, 18)] = 1
    shift = (1 - SCALE) / 2  # it scales about the first pixel's centre, and we about its corner
    intrinsics = 0, 0, shift / SCALE, (shift + CROPPED_ROWS) / SCALE
    augmentation = SCALE, 0, 0, 0, SCALE, -CROPPED_ROWS, 1, 0, 0, 1, 1
    return matrix, matrix.new_tensor([*intrinsics, *augmentation, *[0] * 12])


def _line(move: Transfer, name: str) -> tuple[Tensor, Tensor]:
    return move.take(f"{name}.weight").flatten(1), move.take(f"{name}.bias")


def _then(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return second[0] @ first[0], second[0] @ first[1] + second[1]


def _head(move: Transfer, ours: str) -> None:
    move.block(f"{ours}.shared", "head.shared_conv.conv", "head.shared_conv.bn", turned=True)
    names = [f"head.task_heads.{n}.{name}" for n in range(len(TASKS)) for name in BRANCH_NAMES]
    move.layer(f"{ours}.boxes.0.0", *(f"{name}.0.conv" for name in names), turned=True)
    move.norm(f"{ours}.boxes.0.1", *(f"{name}.0.bn" for name in names))
    weights = [move.take(f"{name}.1.weight").mT for name in names]
    # Its offsets are from a cell's corner, and ours from the middle.
    biases = [move.take(f"{name}.1.bias") - 0.5 * name.endswith("reg") for name in names]
    for key, parts in (("weight", weights), ("bias", biases)):
        padded = [functional.pad(x, [0, 0] * (x.ndim - 1) + [0, OUTPUTS - len(x)]) for x in parts]
        move.put(f"{ours}.boxes.1.{key}", torch.cat(padded))
