"""Training batches: groups of real images, with what a generator would be told of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from surround.data.clips import Draw
from surround.engine.loading import TensorGroup
from surround.generate.future import Intents, Outcomes, birds_eye
from surround.generate.library import Library
from surround.generate.model import Generator
from surround.generate.scenes import Scenes
from surround.generate.settings import Settings
from surround.geometry import Pose
from surround.geometry.pose import yaw_from_rotation
from surround.layout.view import LayoutView

TURNING, MOVING = np.radians(4), 0.25
"""For each frame: the radians and the metres from which the car is said to turn and to move."""


@dataclass(frozen=True)
class Batch(TensorGroup):
    """`images` [N, H, W, 3] are in `groups` [N], and `poses` [N, 2, 4, 4] are source-from-image."""

    scenes: Scenes
    images: Tensor
    groups: Tensor
    poses: Tensor
    names: list[str]
    intents: Intents | None = None
    outcomes: Outcomes | None = None


Group = tuple[Scenes, list[LayoutView], list[np.ndarray]]


class BatchMaker:
    def __init__(self, library: Library, settings: Settings, model: Generator) -> None:
        self.library, self.settings = library, settings
        self.axis, self.frames, self.has_future = model.axis, model.frames, model.future is not None
        self.earlier = np.concatenate([np.arange(len(drive)) for drive in library.drives()])

    def starts(self) -> np.ndarray:
        """The frames with which a group can start."""
        ends = np.flatnonzero(self.earlier >= (self.axis == "time") * (self.frames - 1))
        return ends - (self.axis == "time") * (self.frames - 1)

    def repeats(self) -> np.ndarray | None:
        """By frame, so that the future sees each manoeuvre equally often. Few clips turn."""
        if not self.has_future:
            return None
        pose, starts, steps = self.library.dataset.world_from_key, self.starts(), self.frames - 1
        words = [ego_words(*np.divide(_motion(pose(i), pose(i + steps)), steps)) for i in starts]
        _, kinds, counts = np.unique(words, return_inverse=True, return_counts=True)
        repeats = np.zeros(len(self.earlier))
        repeats[starts] = counts.mean() / counts[kinds]
        return repeats

    def __call__(self, draws: Sequence[Draw]) -> Batch:
        load = self._clip if self.axis == "time" else self._frame
        loaded = []
        for draw in draws:
            rng = np.random.default_rng([draw.seed, draw.frame])
            is_told = rng.random() >= self.settings.unprompted
            loaded.append(load(draw.frame, self.library.caption(draw.frame).light * is_told, rng))
        groups, views, images = zip(*loaded, strict=True)
        scenes, flat = Scenes.join(groups), [view for own in views for view in own]
        cameras = np.array(
            [(view.world_from_key @ view.camera.key_from_cam).matrix for view in flat]
        )
        return Batch(
            scenes,
            torch.from_numpy(np.concatenate(images)),
            torch.tensor([n for n, own in enumerate(views) for _ in own]),
            torch.from_numpy(
                np.linalg.inv(cameras)[scenes.sources.numpy()] @ cameras[:, None]
            ).float(),
            [self.library.dataset.label_folder(draw.frame).name for draw in draws],
            *(self._futures([draw.frame for draw in draws]) if self.has_future else ()),
        )

    def _frame(self, i: int, prompt: str, rng: np.random.Generator) -> Group:
        views = self.library.views(i)
        images = self.library.images(i, views)
        if not self.earlier[i] or rng.random() >= self.settings.refine:
            return Scenes.across_views(views, prompt), views, images
        first = i - int(rng.integers(1, min(self.earlier[i], self.frames - 1) + 1))
        layouts = self.library.views(first)
        keys = list(zip(layouts, self.library.images(first, layouts), strict=True))
        guides = [_roughened(image, rng) for image in images]
        return Scenes.across_views(views, prompt, keys, guides), views, images

    def _clip(self, first: int, prompt: str, rng: np.random.Generator) -> Group:
        camera = int(rng.integers(len(self.library.dataset.cameras(first))))
        frames = range(first, first + self.frames)
        views = [self.library.views(i, camera)[0] for i in frames]
        images = [self.library.images(i, [view])[0] for i, view in zip(frames, views, strict=True)]
        return Scenes.through_time(views, prompt, images[0]), views, images

    def _futures(self, firsts: list[int]) -> tuple[Intents, Outcomes]:
        dataset, clips = self.library.dataset, [range(i, i + self.frames) for i in firsts]
        maps = torch.tensor(
            np.array([[birds_eye(self.library.views(i)) for i in clip] for clip in clips])
        )
        motion = np.array(
            [
                [_motion(dataset.world_from_key(clip[0]), dataset.world_from_key(i)) for i in clip]
                for clip in clips
            ]
        )
        ego = [ego_words(*(steps[-1] / (self.frames - 1))) for steps in motion]
        others = [self.library.caption(i).others for i in firsts]
        return Intents(maps[:, 0], ego, others), Outcomes(maps, torch.from_numpy(motion).float())


def ego_words(ahead: float, left: float, turn: float) -> str:
    """For the car's mean motion from one frame to the next."""
    if abs(turn) > TURNING:
        return "turn left" if turn > 0 else "turn right"
    return "go straight" if np.hypot(ahead, left) > MOVING else "stand still"


def _motion(world_from_first: Pose, world_from_key: Pose) -> tuple[float, float, float]:
    matrix = (world_from_first.inverse() @ world_from_key).matrix
    return matrix[0, 3], matrix[1, 3], float(yaw_from_rotation(matrix))


def _roughened(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As a temporal model might have made it, knowing nothing of the other cameras."""
    blur = rng.uniform(0, 1.5)
    stains = gaussian_filter(rng.normal(0, 150, image.shape), (8, 8, 0))
    rough = gaussian_filter(image.astype(float), (blur, blur, 0)) * rng.uniform(0.9, 1.1) + stains
    return rough.clip(0, 255).astype(np.uint8)
