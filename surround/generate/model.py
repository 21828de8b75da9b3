"""The generator: an image UNet of diffusers', inflated along the axis of views or of time."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

import surround.generate.text  # noqa: F401 (importing a part registers it)
from surround.classes import OCCUPANCY_CLASSES
from surround.engine.parts import PARTS, Part, bind, build
from surround.engine.settings import Count, Positive
from surround.errors import InputError, needs_extra
from surround.generate.brush import Brush, Canvas
from surround.generate.codec import Patches
from surround.generate.control import FlowPrior, LayoutController, layout_points, zeroed
from surround.generate.future import Future
from surround.generate.inflation import Inflation, Wiring
from surround.generate.pose import PoseRegressor
from surround.generate.pretrained import load_stable_diffusion
from surround.generate.scenes import Scenes

NAMES = {
    "others": "object",
    "driveable_surface": "road",
    "other_flat": "ground",
    "manmade": "building",
    "free": "sky",
}
CLASS_WORDS = 4
"""Tokens of each class's name, for the local prompts."""


@dataclass(frozen=True)
class Conditions:
    """What the denoiser is told, which is the same at every step.

    `tokens` stand for each image's camera and prompt, and are added to the time step's.
    """

    wiring: Wiring
    text: Tensor
    tokens: Tensor
    canvas: Canvas | None


@PARTS.register_module()
class Generator(nn.Module):
    """Denoises a group of images together: a frame's cameras, or one camera's clip.

    Args:
        unet, scheduler: options of diffusers' `UNet2DConditionModel` and `DDIMScheduler`.
        frames: in a clip, with its key frame, if the `axis` is time.
        pretrained: a name or folder of Stable Diffusion, to start training from.
        noise_scale: multiplies the noise at every step. Pixels need more than latents do.
        brush: the width of a head for a model of `Patches` that predicts the sample, or 0.
        future: options of the part that imagines the later frames' layouts, or None for none.
    """

    def __init__(
        self,
        image_size: tuple[int, int],
        codec: Part,
        text: Part,
        unet: dict[str, Any],
        scheduler: dict[str, Any],
        axis: Literal["views", "time"] = "views",
        frames: int = 4,
        pretrained: str | None = None,
        noise_scale: Positive = 1.0,
        consistency: bool = True,
        local_prompts: bool = True,
        brush: Count = 0,
        future: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        with needs_extra("generate"):
            from diffusers import DDIMScheduler, UNet2DConditionModel

            self.codec, self.text = build(codec, "model.codec"), build(text, "model.text")
        if frames < 2 or (future is not None and axis != "time"):
            raise InputError("a clip has at least 2 frames, and `future` needs axis='time'")
        self.image_size = image_size
        self.axis = axis
        self.frames = frames
        self.pretrained = pretrained
        sizes = dict(in_channels=self.codec.channels, out_channels=self.codec.channels + brush)
        try:
            self.unet = UNet2DConditionModel(
                **sizes, cross_attention_dim=self.text.channels, **unet
            )
            self.scheduler = _noisier(DDIMScheduler(**scheduler), noise_scale)
        except (TypeError, NotImplementedError) as error:
            raise InputError(f"diffusers does not take these options: {error}") from None
        widths = list(self.unet.config.block_out_channels)
        self.strides = [self.codec.stride * 2**level for level in range(len(widths))]
        if any(side % self.strides[-1] for side in image_size):
            raise InputError(f"image_size {image_size} must be multiples of {self.strides[-1]}")
        self.unet.class_embedding = nn.Identity()
        self.flow_prior = FlowPrior(token := self.unet.time_embedding.linear_2.out_features)
        self.gist = zeroed(nn.Linear(self.text.channels, token))
        self.brush = Brush(self.codec.stride, brush, consistency) if brush else None
        if brush and not (
            isinstance(self.codec, Patches) and scheduler.get("prediction_type") == "sample"
        ):
            raise InputError("a brush needs a codec of type Patches, and prediction_type='sample'")
        self.controller = LayoutController(self.codec.stride, widths)
        self.inflation = Inflation(self.unet, widths, consistency, local_prompts)
        self.pose = PoseRegressor(self.codec.channels)
        self.future = None
        if future is not None:
            self.future = bind(
                Future, future, "model.future", frames=frames, text_channels=self.text.channels
            )
        self.to(memory_format=torch.channels_last)

    def load_pretrained(self) -> None:
        if self.pretrained:
            load_stable_diffusion(self.pretrained, self.unet, self.codec, self.text, self.scheduler)

    def encode(self, images: Tensor) -> Tensor:
        """Latents of [N, H, W, 3] bytes."""
        return self.codec.encode((images / 127.5 - 1).permute(0, 3, 1, 2)).float()

    def decode(self, latents: Tensor) -> Tensor:
        images = self.codec.decode(latents).float().permute(0, 2, 3, 1)
        return (127.5 * (images + 1)).round().clamp(0, 255).byte()

    def conditions(self, scenes: Scenes) -> Conditions:
        points = layout_points(scenes)
        middles = [
            (slice(None), *[slice(stride // 2, None, stride)] * 2) for stride in self.strides
        ]
        names = [NAMES.get(name, name).replace("_", " ") for name in OCCUPANCY_CLASSES]
        prompts = sorted(set(scenes.prompts))
        words, planes = self.text([*prompts, *names, ""]), self.controller.planes(scenes, points)
        wiring = Wiring(
            scenes.sides,
            scenes.sources,
            layouts=self.inflation.layouts(self.controller(planes)),
            bearings=[functional.normalize(points[at].flatten(1, 2), dim=2) for at in middles],
            classes=[scenes.semantics[at].flatten(1) for at in middles],
            class_words=words[len(prompts) : -1, :CLASS_WORDS],
        )
        text = words[list(map(prompts.index, scenes.prompts))]
        gist = self.gist((text - words[-1]).sum(1) / words.shape[1] ** 0.5)
        canvas = self.brush.canvas(planes, scenes, points) if self.brush else None
        return Conditions(wiring, text, self.flow_prior(scenes) + gist, canvas)

    def forward(self, noisy: Tensor, timesteps: Tensor, conditions: Conditions) -> Tensor:
        """What the scheduler's `prediction_type` names."""
        if not (self.brush and conditions.canvas):
            return self._denoise(noisy, timesteps, conditions)
        power = self.scheduler.alphas_cumprod.to(noisy.device)[timesteps].expand(len(noisy))
        said = self._denoise(
            self.brush.wash(noisy, power, conditions.canvas), timesteps, conditions
        )
        return self.brush(said, noisy, power, conditions.canvas, conditions.wiring.sources)

    def _denoise(self, noisy: Tensor, timesteps: Tensor, conditions: Conditions) -> Tensor:
        self.inflation.socket.wiring = conditions.wiring
        try:
            noisy = noisy.contiguous(memory_format=torch.channels_last)
            return self.unet(noisy, timesteps, conditions.text, conditions.tokens).sample
        finally:
            del self.inflation.socket.wiring


def _noisier(scheduler: Any, scale: float) -> Any:
    if scale == 1:
        return scheduler
    signal = scheduler.alphas_cumprod.double()
    signal = signal / (signal + (1 - signal) * scale**2)
    betas = 1 - signal / functional.pad(signal[:-1], (1, 0), value=1)
    return type(scheduler).from_config(scheduler.config, trained_betas=betas.tolist())
