"""Between images and the latents that are denoised. Images are [N, 3, H, W], from -1 to 1."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from surround.engine.parts import PARTS
from surround.engine.settings import PositiveInt


@PARTS.register_module()
class Patches(nn.Module):
    """The pixels themselves, with each square of `stride` as one cell's channels."""

    def __init__(self, stride: PositiveInt = 4) -> None:
        super().__init__()
        self.stride, self.channels = stride, 3 * stride**2

    def encode(self, images: Tensor) -> Tensor:
        return functional.pixel_unshuffle(images, self.stride)

    def decode(self, latents: Tensor) -> Tensor:
        return functional.pixel_shuffle(latents, self.stride)


@PARTS.register_module()
class Vae(nn.Module):
    """diffusers' `AutoencoderKL` with these `options`. It is never trained."""

    def __init__(self, options: dict[str, Any]) -> None:
        from diffusers import AutoencoderKL

        super().__init__()
        self.vae = AutoencoderKL(**options).requires_grad_(False)
        config = self.vae.config
        self.stride = 2 ** (len(config.block_out_channels) - 1)
        self.channels = config.latent_channels

    def encode(self, images: Tensor) -> Tensor:
        return self.vae.encode(images).latent_dist.mode() * self.vae.config.scaling_factor

    def decode(self, latents: Tensor) -> Tensor:
        return self.vae.decode(latents / self.vae.config.scaling_factor).sample
