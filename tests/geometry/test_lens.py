from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from surround.data.images import Framing, framed
from surround.errors import InputError
from surround.geometry import Camera, Lens, Pose, Rig
from surround.geometry.camera import project, unproject
from surround.geometry.rig import aimed

cv2 = pytest.importorskip("cv2")

MATRIX = np.array([[400.0, 0, 640], [0, 410, 480], [0, 0, 1]])
small = st.floats(-1, 1)
pinholes = st.tuples(*[small] * 8).map(
    lambda k: Lens(
        "pinhole", tuple(np.multiply(k, [0.3, 0.1, 0.005, 0.005, 0.02, 0.1, 0.02, 0.01]))
    )
)
fisheyes = st.tuples(*[small] * 4).map(
    lambda k: Lens("fisheye", tuple(np.multiply(k, [0.1, 0.02, 0.005, 0.001])))
)
POINTS = np.random.default_rng(0).uniform((-3, -3, 5), (3, 3, 20), (200, 3))


@given(pinholes | fisheyes)
def test_projection_is_opencvs_and_lifting_undoes_it(lens):
    camera, still = Camera("a", MATRIX, Pose(), 960, 1280, lens), np.zeros(3)
    theirs = cv2.fisheye.projectPoints if lens.model == "fisheye" else cv2.projectPoints
    wanted = theirs(POINTS[:, None], still, still, MATRIX, np.array(lens.distortion))[0][:, 0]
    pixels, depths = camera.project(POINTS)
    np.testing.assert_allclose(pixels, wanted, atol=1e-6)
    np.testing.assert_allclose(camera.lift(pixels, depths), POINTS, atol=1e-5)
    assert np.array_equal(Lens.from_row(lens.row()).values, lens.values)


@pytest.mark.parametrize("degrees", [0, 80, 94])
def test_case_4_a_fisheye_sees_beside_itself_through_any_augmentation(degrees):
    camera = replace(Rig.four_fisheyes(800, 800).cameras[0], key_from_cam=aimed((0, 0, 1), 0))
    point = np.array([[10 * np.cos(np.radians(degrees)), 10 * np.sin(np.radians(degrees)), 1]])
    assert camera.project(point)[0][0, 0] == pytest.approx(400 - 400 * degrees / 95)
    camera = framed(camera, (256, 256), Framing(0.9, flip=True, turn=0.1))
    lens, intrinsics = (torch.tensor(x).float()[None] for x in (camera.bending, camera.intrinsics))
    own = torch.tensor(camera.key_from_cam.inverse().apply(point)).float()[None]
    pixels, depths = project(intrinsics, own, lens)
    back = unproject(intrinsics.inverse(), pixels, lens) * depths[..., None]
    assert (back - own).abs().max() < 1e-3


def test_nothing_is_seen_beyond_the_image_circle_or_where_distortion_folds_back():
    fisheye = Camera("a", MATRIX, Pose(), 960, 1280, Lens("fisheye", fov_deg=120))
    assert np.isnan(fisheye.rays(np.array([[0.0, 0.0]]))).all()
    assert fisheye.sees(np.array([[1.7, 0, 1], [1.8, 0, 1], [0, 0, -1]])).tolist() == [1, 0, 0]
    barrel = replace(fisheye, lens=Lens("pinhole", (-0.3, 0, 0, 0)))
    assert barrel.sees(np.array([[0.9, 0, 1], [1.8, 0, 1]])).tolist() == [1, 0]  # 1.8 gives 0.05


def test_case_4_an_unknown_lens_is_never_taken_for_a_pinhole():
    with pytest.raises(InputError, match="unknown 'omni'"):
        Lens("omni")
    with pytest.raises(InputError, match="k1, k2, k3, k4"):
        Lens("fisheye", (0.1,) * 5)
