import pytest
import torch

from surround_ops.trilinear import trilinear
from surround_ops.trilinear.reference import trilinear_reference


def test_a_case_worked_by_hand(device):
    volume = torch.tensor([10.0, 20.0], device=device).view(1, 2, 1, 1, 1)
    points = torch.tensor([[0.5, 0.5, 0.5], [0.75, 0.1, 0.9], [9, 0, 0]], device=device)
    assert trilinear(volume, points.new_zeros(3).long(), points)[:, 0].tolist() == [10, 12.5, 20]


@pytest.mark.parametrize("count", [0, 77])
def test_values_and_both_gradients_equal_grid_sample(device, count):
    volume = torch.randn(2, 5, 4, 3, 6, dtype=torch.float64, device=device, requires_grad=True)
    batch = torch.randint(2, (count,), device=device)
    points = (torch.rand(count, 3, device=device).double() * 7 - 1).requires_grad_()
    results = []
    for lookup in (trilinear, trilinear_reference):
        values = lookup(volume, batch, points)
        results.append((values, *torch.autograd.grad(values.sin().sum(), (volume, points))))
    torch.testing.assert_close(*results)
    torch.testing.assert_close(trilinear(volume, batch, points.detach()), results[1][0])


def test_a_loss_on_the_spatial_gradient_reaches_the_volume():
    points = (torch.rand(5, 3).double() * 2 + 0.5).requires_grad_()

    def eikonal(volume):
        values = trilinear(volume, torch.zeros(5).long(), points).tanh()
        return torch.autograd.grad(values.sum(), points, create_graph=True)[0].norm(dim=1)

    assert torch.autograd.gradcheck(eikonal, torch.randn(1, 3, 3, 3, 2).double().requires_grad_())


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_in_deterministic_mode_the_gradient_repeats_exactly(device, deterministic, scale):
    volume = torch.randn(1, 2, 2, 2, 3, device=device, requires_grad=True)
    points, batch = torch.rand(300, 3, device=device) * 2, torch.zeros(300, device=device).long()
    upstream = torch.randn(300, 3, device=device) * scale
    first, again = (
        torch.autograd.grad(trilinear(volume, batch, points), volume, upstream)[0] for _ in range(2)
    )
    exact = volume.detach().cpu().double().requires_grad_()
    trilinear_reference(exact, batch.cpu(), points.cpu().double()).backward(upstream.cpu().double())
    assert torch.equal(first, again)
    torch.testing.assert_close(first.cpu().double(), exact.grad, rtol=1e-4, atol=1e-5 * scale)
