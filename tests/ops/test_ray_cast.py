import pytest
import torch

from surround_ops.ray_cast import crossed_voxels, first_hits
from surround_ops.ray_cast.reference import crossed_voxels_reference, first_hits_reference

SHAPE = (7, 5, 3)


def cast(device, solid, origin, direction, **options):
    hits = first_hits(
        solid.to(device), torch.tensor([origin]), torch.tensor([direction]), **options
    )
    return [value.item() for value in hits]


def test_cases_worked_by_hand(device):
    solid = torch.zeros(4, 1, 1, dtype=torch.bool)
    solid[2] = True
    assert cast(device, solid, (0.5, 0.5, 0.5), (2.0, 0, 0)) == [2, 0.75, 1.25]
    assert cast(device, solid, (1.5, 0.5, 0.5), (-1.0, 0, 0)) == [0, 0.5, 1.5]
    assert cast(device, solid, (2.5, 0.5, 0.5), (1.0, 0, 0)) == [2, 0, 0.5]
    assert cast(device, solid, (0.5, 1.5, 0.5), (1.0, 0, 0))[0] == -1
    assert cast(device, solid, (0.5, 0.5, 0.5), (0.0, 0, 0))[0] == 0


def test_truncation_pulls_an_origin_just_below_the_grid_into_it(device):
    ray = torch.ones(1, 1, 1, dtype=torch.bool), (0.5, 0.5, -0.5), (1.0, 0, 0)
    assert cast(device, *ray)[0] == -1
    assert cast(device, *ray, truncate=True)[0] == 0


def test_ties_step_along_z_then_y(device):
    solid = torch.ones(2, 2, 2, dtype=torch.bool)
    solid[0, 0, 0] = False
    assert cast(device, solid, (0.5, 0.5, 0.5), (1.0, 1, 1))[0] == 1
    assert cast(device, solid, (0.5, 0.5, 0.5), (1.0, 1, 0))[0] == 2


@pytest.mark.parametrize("rays", [0, 1, 131])
def test_hits_equal_the_reference(device, rays):
    solid = torch.rand(SHAPE) < 0.15
    origins, directions = torch.rand(rays, 3).double() * 9 - 2, torch.randn(rays, 3).double()
    ours = first_hits(solid.to(device), origins, directions)
    torch.testing.assert_close(
        ours, first_hits_reference(solid, origins, directions), check_device=False
    )


def test_a_stack_of_grids_equals_casting_into_each(device):
    solid, rays = torch.rand(8, *SHAPE) < 0.1, (torch.rand(40, 3) * 3, torch.randn(40, 3))
    apart = zip(
        *(first_hits_reference(grid, *(x.double() for x in rays)) for grid in solid), strict=True
    )
    together = first_hits(solid.to(device), *rays)
    torch.testing.assert_close(tuple(together), tuple(map(torch.stack, apart)), check_device=False)


def test_crossed_voxels_equal_the_reference():
    for starts, ends in torch.rand(30, 2, 3, 3).double() * 9 - 2:
        assert torch.equal(
            crossed_voxels(starts, ends, SHAPE), crossed_voxels_reference(starts, ends, SHAPE)
        )


def test_rays_that_would_never_end_are_refused():
    with pytest.raises(ValueError, match="finite"):
        first_hits(torch.zeros(SHAPE), torch.full((1, 3), torch.nan), torch.ones(1, 3))
