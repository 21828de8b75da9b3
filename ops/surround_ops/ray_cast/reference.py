"""Ray casting without stepping: intersect every ray with every voxel.

These hold for rays in general position, which meet no edge exactly.
"""

import torch
from torch import Tensor

from surround_ops.ray_cast import Hits


def first_hits_reference(solid: Tensor, origins: Tensor, directions: Tensor) -> Hits:
    enters, leaves = _intervals(origins, directions, solid.shape)
    crosses = enters < leaves
    blocked = crosses & solid.flatten()[:, None]
    first = enters.where(blocked, torch.inf).argmin(0)
    voxel = first.where(blocked.any(0), leaves.where(crosses, -torch.inf).argmax(0))
    on_grid = crosses.any(0)
    times = (time.gather(0, voxel[None])[0].where(on_grid, 0) for time in (enters, leaves))
    return Hits(voxel.where(on_grid, -1), *times)


def crossed_voxels_reference(starts: Tensor, ends: Tensor, shape: tuple[int, int, int]) -> Tensor:
    enters, leaves = _intervals(starts, ends - starts, shape)
    return (enters < leaves.clamp(max=1)).any(1).view(shape)


def _intervals(
    origins: Tensor, directions: Tensor, shape: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """[voxels, rays]: when each ray enters and leaves each voxel."""
    corners = torch.cartesian_prod(*(torch.arange(n) for n in shape))[:, None]
    near, far = (corners - origins) / directions, (corners + 1 - origins) / directions
    return torch.minimum(near, far).amax(-1).clamp(min=0), torch.maximum(near, far).amin(-1)
