import pytest
import torch

from surround_ops.voxel_pool import frustum_cells, plan_pooling, voxel_pool
from surround_ops.voxel_pool.reference import frustum_cells_reference, voxel_pool_reference


def test_a_case_worked_by_hand(device):
    depth = torch.tensor([[0.25, 0.75], [0.5, 0.5]], device=device)
    context = torch.tensor([[4.0, 8.0], [2.0, -2.0]], device=device)
    plan = plan_pooling(torch.tensor([[0, 2], [2, -1]], device=device), 3)
    assert voxel_pool(depth, context, plan).tolist() == [[1, 2], [0, 0], [4, 5]]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)]
)
@pytest.mark.parametrize(
    ("pixels", "bins", "channels", "count"),
    [(9, 19, 5, 7), (1, 1, 1, 1), (6, 3, 80, 40), (0, 4, 3, 5)],
)
def test_values_and_gradients_equal_float64(
    device, dtype, tolerance, pixels, bins, channels, count
):
    cells = torch.randint(-2, count + 2, (pixels, bins), device=device)
    inputs = [
        torch.rand(pixels, n, device=device).to(dtype).requires_grad_() for n in (bins, channels)
    ]
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    grad = torch.rand(channels, count, device=device).to(dtype).T
    ours = voxel_pool(*inputs, plan_pooling(cells, count))
    wanted = voxel_pool_reference(*exact, cells, count)
    results = ours, *torch.autograd.grad(ours, inputs, grad)
    for got, want in zip(
        results, (wanted, *torch.autograd.grad(wanted, exact, grad.double())), strict=True
    ):
        assert got.dtype == dtype
        torch.testing.assert_close(got.double(), want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("split", [1, 4])
def test_frustum_points_fall_in_the_references_cells(device, split):
    origins, steps = torch.rand(3, 3) * 4, torch.randn(3, 37, 3)
    steps[0, 0], steps[0, 1] = torch.nan, 1e30
    inputs = origins, steps, torch.linspace(0.1, 6, 11), torch.tensor([1, 0, 1])
    wanted = frustum_cells_reference(*inputs, [7, 5, 3], split)
    assert 0.1 < (wanted >= 0).float().mean() < 0.9
    ours = frustum_cells(*(x.to(device) for x in inputs), [7, 5, 3], split)
    assert torch.equal(ours.cpu(), wanted)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_the_plan_lists_each_cells_points_in_order(device, dtype):
    far = torch.iinfo(dtype).max // 2 + 2  # as int32, the larger would be cell 1
    plan = plan_pooling(torch.tensor([[2, -5, 0], [far, 2, 0]], dtype=dtype, device=device), 3)
    assert (plan.points.tolist(), plan.starts.tolist()) == ([2, 5, 0, 4, 1, 3], [0, 2, 2, 4])


def test_every_tile_gives_the_same_sums(device, request, monkeypatch):
    if request.node.callspec.params["device"] == "cpu":
        pytest.skip("only Triton's kernels have tiles")
    from surround_ops.voxel_pool import triton_kernels as kernels

    cells = (torch.rand(5, 70, device=device) ** 3 * 21).long()
    inputs = [torch.rand(5, n, device=device, requires_grad=True) for n in (70, 12)]
    wanted = voxel_pool_reference(*inputs, cells, 19)
    for tiles in zip(kernels.FORWARD_TILES, 2 * kernels.BACKWARD_TILES, strict=False):
        monkeypatch.setattr(kernels, "_POOL", kernels._tuned(kernels.pool_cells, [tiles[0]]))
        backward = kernels._tuned(kernels.differentiate_pixel, [tiles[1]])
        monkeypatch.setattr(kernels, "_DIFFERENTIATE", backward)
        ours = voxel_pool(*inputs, plan_pooling(cells, 19))
        torch.testing.assert_close(
            *((x, *torch.autograd.grad(x, inputs, wanted, True)) for x in (ours, wanted))
        )


def test_a_non_finite_feature_stays_in_its_own_cell(device):
    context = torch.tensor([[torch.inf], [1.0]], device=device)
    plan = plan_pooling(torch.tensor([[-1], [0]], device=device), 2)
    assert voxel_pool(torch.ones_like(context), context, plan).tolist() == [[1], [0]]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_full_size_keeps_its_precision(device):
    cells = (torch.rand(6 * 16 * 44, 88, device=device) ** 4 * 50_000).long()
    depth = torch.rand(cells.shape, device=device)
    context = torch.rand(len(cells), 8, device=device)
    wanted = voxel_pool_reference(depth.double(), context.double(), cells, 40_000)
    ours = voxel_pool(depth, context, plan_pooling(cells, 40_000))
    torch.testing.assert_close(ours.double(), wanted, rtol=2e-5, atol=1e-6)


def test_it_is_a_well_formed_torch_op():
    plan = plan_pooling(torch.randint(-1, 4, (5, 3)), 4)
    inputs = [torch.rand(5, n, dtype=torch.float64, requires_grad=True) for n in (3, 2)]
    assert torch.autograd.gradcheck(lambda *x: voxel_pool(*x, plan), inputs)
    torch.library.opcheck(torch.ops.surround.voxel_pool, (*inputs, *vars(plan).values()))


def test_a_plan_for_other_points_is_refused():
    with pytest.raises(ValueError, match="do not fit"):
        voxel_pool(torch.ones(4, 3), torch.ones(4, 2), plan_pooling(torch.zeros(5, 3).long(), 1))
