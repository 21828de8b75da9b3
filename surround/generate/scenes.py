"""The generator's input: what a group of images should show, and how those belong together."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from surround.classes import FREE
from surround.engine.loading import TensorGroup
from surround.geometry import Camera
from surround.layout.view import LayoutView

REGIONS = 256
Key = tuple[LayoutView, np.ndarray]
"""The layout and the image of a camera in the key frame."""


@dataclass(frozen=True)
class Scenes(TensorGroup):
    """N images to be, of one size.

    Attributes:
        pictures, semantics, depth: their layouts, [N, H, W, 3] and [N, H, W].
        regions: [N, H, W] under `REGIONS`: one for each class, or as a rule for each object.
        within: [N, H, W, 3] where on its object each pixel is, from -1 to 1 along the box's axes.
        intrinsics, lenses, key_from_cam: [N, 3, 3], [N, 11] and [N, 4, 4].
        sides: [N, 2] the images before and after each, along the axis of views or of time.
        sources: [N, 2] those that it attends to. An image stands in for one that it lacks.
        key: [N, H, W, 3] its camera's key frame, and `places` [N, H, W, 2] where that shows what
            each pixel does, or NaN.
        guide: [N, H, W, 4] a rough version of it, whose fourth channel is 0 if there is none.
    """

    pictures: Tensor
    semantics: Tensor
    depth: Tensor
    regions: Tensor
    within: Tensor
    intrinsics: Tensor
    lenses: Tensor
    key_from_cam: Tensor
    sides: Tensor
    sources: Tensor
    key: Tensor
    places: Tensor
    guide: Tensor
    prompts: list[str]

    @property
    def bending(self) -> Tensor | None:
        """As a `Camera`'s."""
        return self.lenses if self.lenses.any() else None

    @classmethod
    def across_views(
        cls,
        views: Sequence[LayoutView],
        prompt: str,
        keys: Sequence[Key] = (),
        guides: Sequence[np.ndarray] = (),
    ) -> "Scenes":
        """One frame's cameras. With `keys` and `guides`, it is a later frame to refine."""
        ring = neighbours([view.camera for view in views])
        return cls._of(views, prompt, ring, ring, keys, guides)

    @classmethod
    def through_time(
        cls, views: Sequence[LayoutView], prompt: str, key_image: np.ndarray
    ) -> "Scenes":
        """One camera's clip, which starts with the key frame."""
        steps = np.arange(len(views))
        sides = np.stack([steps - 1, steps + 1], 1).clip(0, len(views) - 1)
        keys = [(views[0], key_image)] * len(views)
        return cls._of(views, prompt, sides, np.stack([0 * steps, sides[:, 0]], 1), keys, ())

    @classmethod
    def join(cls, groups: Sequence["Scenes"]) -> "Scenes":
        firsts = np.cumsum([0, *(len(group.prompts) for group in groups)]).tolist()
        joined: dict = {"prompts": [prompt for group in groups for prompt in group.prompts]}
        for name in (field.name for field in fields(cls) if field.name not in joined):
            parts = [getattr(group, name) for group in groups]
            if name in ("sides", "sources"):
                parts = [part + first for part, first in zip(parts, firsts, strict=False)]
            joined[name] = torch.cat(parts)
        return cls(**joined)

    @classmethod
    def _of(
        cls,
        views: Sequence[LayoutView],
        prompt: str,
        sides: np.ndarray,
        sources: np.ndarray,
        keys: Sequence[Key],
        guides: Sequence[np.ndarray],
    ) -> "Scenes":
        shape = len(views), *views[0].depth.shape
        key, guide = np.zeros((*shape, 3), np.uint8), np.zeros((*shape, 4), np.uint8)
        places = np.full((*shape, 2), np.nan, np.float32)
        for i, (layout, image) in enumerate(keys):
            key[i], places[i] = image, views[i].places_in(layout)
        for i, image in enumerate(guides):
            guide[i, ..., :3], guide[i, ..., 3] = image, 255
        arrays = (
            *(
                np.stack([getattr(v, name) for v in views])
                for name in ("picture", "semantics", "depth")
            ),
            np.array([v.semantics + (FREE + 1) * (v.instances % 13) for v in views], np.uint8),
            np.array([view.within_boxes() for view in views]),
            np.array([view.camera.intrinsics for view in views], np.float32),
            np.array([view.camera.lens.values for view in views], np.float32),
            np.array([view.camera.key_from_cam.matrix for view in views], np.float32),
            *(sides, sources, key, places, guide),
        )
        return cls(*map(torch.from_numpy, arrays), [prompt] * len(views))  # type: ignore[call-arg, arg-type]


def neighbours(cameras: Sequence[Camera]) -> np.ndarray:
    """[N, 2]: the nearest camera to each one's left and to its right, whose view meets its own."""
    middles = np.array([camera.key_from_cam.linear[:2, 2] @ (1, 1j) for camera in cameras])
    radii = np.array([c.width / 2 / abs(c.intrinsics[0, 0]) for c in cameras])
    reaches = np.where([c.lens.model == "fisheye" for c in cameras], radii, np.arctan(radii))
    turns = np.angle(middles[None] * middles[:, None].conj())
    meets = (np.abs(turns) < reaches[None] + reaches[:, None]) & ~np.eye(len(cameras), dtype=bool)
    found = []
    for way in (1, -1):
        apart = np.where(meets & (way * turns >= 0), np.abs(turns), np.inf)
        found.append(np.where(apart.min(1) < np.inf, apart.argmin(1), np.arange(len(cameras))))
    return np.stack(found, 1)
