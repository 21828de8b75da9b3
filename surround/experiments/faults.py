"""Real images, spoilt in ways that the judge must notice."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from surround.data.frame import Frame
from surround.generate.library import Library
from surround.layout.view import LayoutView
from surround.metrics.birds_eye import GROUPS

Fault = Callable[[Library, int, list[LayoutView], list[np.ndarray]], list[np.ndarray]]


def spoilt(library: Library, fault: Fault, i: int) -> Frame:
    views = library.views(i)
    images = fault(library, i, views, library.images(i, views))
    return replace(library.dataset[i], cameras=tuple(v.camera for v in views), images=tuple(images))


def largest_vehicle(views: list[LayoutView]) -> int | None:
    """The instance that covers the most pixels."""
    shown = np.concatenate(
        [v.instances[np.isin(v.semantics, GROUPS["vehicle_iou"])] for v in views]
    )
    instances, pixels = np.unique(shown[shown > 0], return_counts=True)
    return int(instances[pixels.argmax()]) if len(instances) else None


def another_scenes(dataset_length: int, i: int) -> int:
    return (i + dataset_length // 2) % dataset_length


def _blur(
    sigma: float, _: Library, i: int, views: list[LayoutView], images: list[np.ndarray]
) -> list[np.ndarray]:
    return (
        [ndimage.gaussian_filter(image, (sigma, sigma, 0)) for image in images] if sigma else images
    )


def _swap(
    _: Library, i: int, views: list[LayoutView], images: list[np.ndarray]
) -> list[np.ndarray]:
    """The cameras that look furthest to the left and to the right."""
    order, leftward = list(range(len(views))), [v.camera.key_from_cam.linear[1, 2] for v in views]
    left, right = int(np.argmax(leftward)), int(np.argmin(leftward))
    order[left], order[right] = right, left
    return [images[n] for n in order]


def _wrong_scene(library: Library, i: int, *_: object) -> list[np.ndarray]:
    other = another_scenes(len(library.dataset), i)
    return library.images(other, library.views(other))


def _erase(
    _: Library, i: int, views: list[LayoutView], images: list[np.ndarray]
) -> list[np.ndarray]:
    """Paints over the largest vehicle with what is beside it, row by row."""
    instance, erased = largest_vehicle(views), []
    for view, image in zip(views, images, strict=True):
        hole = ndimage.binary_dilation(view.instances == instance, iterations=3)
        nearest = ndimage.distance_transform_edt(hole, (20, 1), False, True)
        erased.append(image[tuple(nearest)] if hole.any() and not hole.all() else image)
    return erased


FAULTS: dict[str, Fault] = {
    "Unchanged": partial(_blur, 0),
    **{f"Blurred by {sigma:g} px": partial(_blur, sigma) for sigma in (0.5, 1, 2, 4)},
    "Two cameras swapped": _swap,
    "Another scene": _wrong_scene,
    "The largest vehicle erased": _erase,
}
