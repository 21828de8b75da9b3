import pytest
import torch

from surround_ops.warp import warp
from surround_ops.warp.reference import warp_reference


def test_a_case_worked_by_hand(device):
    image = torch.tensor([[10.0, 20], [30, 40]], device=device)[None, ..., None]
    half_right = torch.tensor([[[1, 0, 0], [0, 1, -0.5]]], device=device)
    assert warp(image, half_right, [2, 4])[0, ..., 0].tolist() == [[5, 15, 10, 0], [15, 35, 20, 0]]


@pytest.mark.parametrize(
    ("dtype", "shape", "tolerance"),
    [
        (torch.uint8, (2, 9, 14, 3), 1),
        (torch.float32, (3, 7, 5, 32), 1e-3),
        (torch.float32, (2, 1, 1, 32), 1e-3),
        (torch.bfloat16, (1, 6, 6, 32), 2),
        (torch.float32, (0, 4, 4, 32), 0),
    ],
)
def test_it_equals_grid_sample(device, dtype, shape, tolerance):
    images = (255 * torch.rand(shape, device=device)).to(dtype)
    maps = 0.4 * torch.randn(len(images), 2, 3, device=device) + torch.eye(2, 3, device=device) / 2
    ours, wanted = (each(images, maps, [11, 13]) for each in (warp, warp_reference))
    torch.testing.assert_close(ours, wanted, rtol=0, atol=tolerance)
    assert dtype != torch.uint8 or (ours == wanted).float().mean() > 0.99


def test_a_wild_map_reads_no_memory_beyond_the_image(device):
    maps = torch.tensor([1e30, -1e30, torch.nan], device=device).view(3, 1, 1).expand(3, 2, 3)
    assert not warp(torch.ones(3, 2, 2, 32, device=device), maps, [2, 2]).nan_to_num().any()
