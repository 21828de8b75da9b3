import pytest
import torch

from surround_ops.winograd import transform_weight, winograd_conv


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 5, 7, 10), (3, 64, 33, 21), (0, 2, 4, 4)])
def test_it_equals_conv2d(shape):
    conv, features = torch.nn.Conv2d(shape[1], 9, 3, padding=1), torch.randn(shape)
    ours = winograd_conv(features, transform_weight(conv.weight), conv.bias)
    torch.testing.assert_close(ours, conv(features), atol=5e-5, rtol=0)


def test_a_weight_for_other_channels_is_refused():
    with pytest.raises(ValueError, match="does not fit 3 channels"):
        winograd_conv(torch.ones(1, 3, 4, 4), torch.ones(36, 2, 5), torch.ones(5))
