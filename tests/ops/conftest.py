import pytest
import torch


@pytest.fixture(params=["cpu", "interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Each way to run an op."""
    if request.param != "interpreter":
        return request.param
    if torch.cuda.is_available():
        pytest.skip("the kernels run on the GPU instead")
    pytest.importorskip("triton")
    monkeypatch.setattr("surround_ops.backend.kernels_for", lambda _: "triton_kernels")
    return "cpu"
