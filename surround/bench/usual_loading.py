"""Loading as the BEVDet family does it: whole images, and Python loops over cameras and boxes."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from surround.data.frame import Frame
from surround.data.images import MEAN, STD, Framing, covering
from surround.geometry import Boxes, VoxelGrid
from surround.geometry.camera import in_image, project
from surround.geometry.pose import like, transform_points
from surround.perception.losses.detection import gaussian_radius
from surround.perception.views import Views


def whole_images(frame: Frame, size: tuple[int, int], framings: list[Framing]) -> Tensor:
    """[M, 3, height, width] normalised floats. Pillow's default filters are the peers' too."""
    images, (height, width) = [], size
    for path, camera, framing in zip(frame.images, frame.cameras, framings, strict=True):
        whole = covering(camera, size, framing.zoom)
        with Image.open(str(path)) as file:
            image = file.resize((whole.width, whole.height))
        left = round(framing.pan * (whole.width - width))
        image = image.crop((left, whole.height - height, left + width, whole.height))
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if framing.flip else image
        images.append(np.asarray(image.rotate(np.degrees(framing.turn))))
    return normalised(torch.from_numpy(np.stack(images)))


def normalised(images: Tensor) -> Tensor:
    """[M, 3, height, width] floats from [M, height, width, 3] bytes."""
    planes = images.movedim(3, 1).to(torch.float32, memory_format=torch.contiguous_format)
    return planes.sub_(like(MEAN, planes)[:, None, None]).div_(like(STD, planes)[:, None, None])


def depth_maps(points: Tensor, views: Views, stride: int) -> Tensor:
    """[M, rows, columns]: a full-size map of each camera's nearest returns, then pooled."""
    height, width = views.images.shape[1:3]
    maps = torch.full((len(views.images), height * width), torch.inf)
    for own, intrinsics, pose in zip(maps, views.intrinsics, views.key_from_cam, strict=True):
        pixels, depths = project(intrinsics, transform_points(pose.inverse(), points))
        seen = in_image(pixels, depths, height, width)
        (column, row), depths = (pixels[seen] + 0.5).long().T, depths[seen]
        own.scatter_reduce_(0, row * width + column, depths, "amin")
    return maps.view(-1, height // stride, stride, width // stride, stride).amin((2, 4))


def heat_by_box(boxes: Boxes, grid: VoxelGrid, classes: list[int]) -> Tensor:
    """[classes, X, Y]."""
    heat = torch.zeros(len(classes), *grid.shape[:2])
    for center, size, label in zip(boxes.center, boxes.size, boxes.label, strict=True):
        x, y = grid.index(center)[:2]
        footprint = torch.tensor(size[None, :2] / grid.voxel_size[:2])
        if label in classes and 0 <= x < grid.shape[0] and 0 <= y < grid.shape[1]:
            radius = int(gaussian_radius(footprint))
            xs, ys = (
                torch.arange(max(at - radius, 0), min(at + radius + 1, count))
                for at, count in zip((x, y), grid.shape, strict=False)
            )
            squares = (xs[:, None] - x).square() + (ys - y).square()
            patch = heat[classes.index(label), xs[0] : xs[-1] + 1, ys[0] : ys[-1] + 1]
            patch.clamp_(min=(-squares / (2 * ((2 * radius + 1) / 6) ** 2)).exp())
    return heat
