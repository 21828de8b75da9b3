"""3x3 convolution on a CPU by Winograd's F(4x4, 3x3), with a quarter of the multiplications.

See Lavin and Gray, 2016. Each 6x6 patch is taken to a basis in which the convolution is 36 matrix
products. The reference is `conv2d` with a padding of 1, which GPUs run as it is.
"""

import torch
from torch import Tensor

from surround_ops.host import torch_threads
from surround_ops.winograd import cpu

TILES = 128
"""At a time, so that what passes between the three steps stays in the cache."""


def transform_weight(weight: Tensor) -> Tensor:
    """[36, inputs, outputs] from a convolution's [outputs, inputs, 3, 3]."""
    basis, taps = torch.from_numpy(cpu.FILTER), weight.detach().permute(2, 3, 1, 0)
    return torch.tensordot(torch.kron(basis, basis), taps.flatten(0, 1), 1)


@torch.library.custom_op("surround::winograd_conv", mutates_args=())
def winograd_conv(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Convolve float32 [N, inputs, H, W] with a transformed `weight`. It has no gradient."""
    (count, inputs, height, width), outputs = features.shape, weight.shape[2]
    if weight.shape != (36, inputs, outputs) or bias.shape != (outputs,):
        raise ValueError(f"a weight {tuple(weight.shape)} does not fit {inputs} channels")
    images = features.detach().permute(0, 2, 3, 1).contiguous().numpy()
    out, tiles = features.new_empty(count, height, width, outputs), cpu.tile_corners(images.shape)
    with torch_threads():
        for corners in tiles.tensor_split(-(-len(tiles) // TILES) or 1):
            patches = features.new_empty(36, len(corners), inputs)
            cpu.to_basis(images, corners.numpy(), patches.numpy())
            products = torch.bmm(patches, weight).numpy()
            cpu.from_basis(products, corners.numpy(), bias.detach().numpy(), out.numpy())
    return out.permute(0, 3, 1, 2)


@winograd_conv.register_fake
def _(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    count, _, height, width = features.shape
    return features.new_empty(count, height, width, weight.shape[2]).permute(0, 3, 1, 2)
