"""Trilinear lookup in a batch of [B, X, Y, Z, C] volumes, with its spatial gradient if wanted.

Coordinates are [P, 3] in voxels, with values standing at index + 0.5 and held constant beyond the
outermost centres. `batch` [P] says which volume each point reads. Results are float32 or wider.
"""

from typing import Any

import torch
from torch import Tensor

from surround_ops.backend import launch


def trilinear(volume: Tensor, batch: Tensor, coordinates: Tensor) -> Tensor:
    """[P, C] values, differentiable in `volume` and in `coordinates`.

    The value is written as a first-order expansion about the point itself. A loss on its spatial
    gradient, such as the Eikonal loss, therefore needs only the kernel's ordinary backward.
    """
    if volume.ndim != 5 or coordinates.shape != (batch.shape[0], 3):
        raise ValueError(
            f"a volume {tuple(volume.shape)} must be [B, X, Y, Z, C], and coordinates "
            f"{tuple(coordinates.shape)} must be [{len(batch)}, 3]"
        )
    wide = torch.promote_types(torch.promote_types(volume.dtype, coordinates.dtype), torch.float32)
    fixed = coordinates.detach()
    terms = 4 if coordinates.requires_grad and torch.is_grad_enabled() else 1
    inputs = volume.to(wide), batch.long(), fixed.to(wide)
    sampled = _sample(*(tensor.contiguous() for tensor in inputs), terms)
    if terms == 1:
        return sampled[0]
    value, *slopes = sampled.unbind()
    for slope, offset in zip(slopes, (coordinates - fixed).split(1, 1), strict=True):
        value = value.addcmul(slope, offset)
    return value


@torch.library.custom_op("surround::trilinear", mutates_args=())
def _sample(volume: Tensor, batch: Tensor, coordinates: Tensor, terms: int) -> Tensor:
    """[terms, P, C]: the value, and with four terms its slopes along x, y and z."""
    sampled = volume.new_zeros(terms, len(batch), volume.shape[-1])
    launch(__name__, "gather", volume, batch, coordinates, sampled)
    return sampled


@torch.library.custom_op("surround::trilinear_backward", mutates_args=())
def _spread(grad: Tensor, batch: Tensor, coordinates: Tensor, shape: list[int]) -> Tensor:
    volume = grad.new_zeros(shape)
    launch(__name__, "spread", volume, batch, coordinates, grad)
    return volume


@_sample.register_fake
def _(volume: Tensor, batch: Tensor, coordinates: Tensor, terms: int) -> Tensor:
    return volume.new_empty(terms, batch.shape[0], volume.shape[-1])


@_spread.register_fake
def _(grad: Tensor, batch: Tensor, coordinates: Tensor, shape: list[int]) -> Tensor:
    return grad.new_empty(shape)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shape = list(inputs[0].shape)
    ctx.save_for_backward(*inputs[1:3])


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _spread(grad.contiguous(), *ctx.saved_tensors, ctx.shape), None, None, None


_sample.register_autograd(_differentiate, setup_context=_save_inputs)
