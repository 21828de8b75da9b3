import math

import pytest
import torch

from surround_ops.voxel_loss import voxel_losses
from surround_ops.voxel_loss.reference import voxel_losses_reference


def test_a_case_worked_by_hand(device):
    logits = torch.tensor([[0.0, -50], [0, -50], [0, -50], [-50, 0], [9, 9]], device=device)
    labels = torch.tensor([0, 0, 1, 1, 255], dtype=torch.uint8, device=device)
    entropy, lovasz = voxel_losses(logits, labels, torch.tensor([1.0, 2], device=device))
    assert (entropy.item(), lovasz.item()) == pytest.approx((2 * 50 / 4, (1 / 3 + 1 / 2) / 2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("voxels", "classes"), [(1, 2), (70, 5), (1100, 18)])
def test_values_and_gradients_equal_the_sorted_losses(device, dtype, voxels, classes):
    labels = torch.randint(classes - 1, (voxels,), dtype=torch.uint8, device=device)
    labels[1::3] = 255
    logits = (3 * torch.randn(voxels, classes, device=device)).to(dtype).requires_grad_()
    exact, weights = logits.detach().double().requires_grad_(), torch.rand(classes, device=device)
    ours = voxel_losses(logits, labels, weights)
    wanted = voxel_losses_reference(exact, labels, weights.double())
    for got, want, tolerance in zip(ours, wanted, (1e-5, 0.03), strict=True):
        assert got.item() == pytest.approx(want.item(), abs=5e-4)
        (grad,), (true,) = (
            torch.autograd.grad(3 * y, x, retain_graph=True)
            for y, x in ((got, logits), (want, exact))
        )
        assert (grad - true).norm() < (tolerance + 0.005 * (dtype == torch.bfloat16)) * true.norm()
        assert not grad[labels == 255].any()


@pytest.mark.parametrize("voxels", [0, 3])
def test_with_no_labels_both_are_zero(device, voxels):
    logits = torch.full((voxels, 4), torch.nan, device=device, requires_grad=True)
    labels = torch.full((voxels,), 255, dtype=torch.uint8, device=device)
    total = sum(voxel_losses(logits, labels, torch.ones(4, device=device)))
    assert total == 0 and not torch.autograd.grad(total, logits)[0].any()


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_logit_that_is_not_finite_shows_in_the_loss(device, value):
    logits = torch.tensor([[0.0, value, 1]], device=device)
    labels = torch.zeros(1, dtype=torch.uint8, device=device)
    assert not voxel_losses(logits, labels, torch.ones(3, device=device))[0].isfinite()
