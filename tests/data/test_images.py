import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from surround.data.frame import Frame
from surround.data.images import Framing, framed
from surround.data.nuscenes import NuScenes
from surround.errors import InputError
from surround.perception.views import Shots
from tests.small import ring_of_cameras

SIZE = (96, 256)


def load_view(source, camera, size, framing=None, device="cpu"):
    shots = Shots.of([Frame((camera,), (source,))], size, [framing] if framing else [])
    return shots.to(torch.device(device)).views().images[0].cpu().numpy(), framed(
        camera, size, framing
    )


def spot(camera):
    """A soft spot on black, and the point that it shows."""
    center = np.array([0.53 * camera.width, 0.6 * camera.height])
    v, u = np.indices((camera.height, camera.width))
    glow = 255 * np.exp(-((u - center[0]) ** 2 + (v - center[1]) ** 2) / (0.02 * camera.width) ** 2)
    return np.repeat(glow[..., None], 3, -1).astype(
        np.uint8
    ), camera.key_from_cam.translation + 9 * camera.rays(center[None])


def miss(image, camera, point):
    weight = np.where(image[..., 1] > 8, image[..., 1], 0)
    center = (np.indices(weight.shape)[::-1] * weight).sum((1, 2)) / weight.sum()
    return np.abs(center - camera.project(point)[0][0]).max()


@given(
    st.sampled_from([(225, 400), (301, 403), (240, 320), (400, 300)]),
    st.builds(
        Framing,
        st.floats(0.85, 1.25),
        st.floats(0, 1),
        st.booleans(),
        st.just(0) | st.floats(-0.1, 0.1),
    ),
)
def test_pixels_and_camera_move_together(size, framing):
    camera = ring_of_cameras(*size)[0]
    image, point = spot(camera)
    assert miss(*load_view(image, camera, SIZE, framing), point) < 0.1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("size", [(900, 1600), (903, 1601), (577, 1025), (289, 513), (295, 512)])
def test_reduced_jpeg_decoding_does_not_shift_the_image(tmp_path, size, device):
    camera = ring_of_cameras(*size)[0]
    image, point = spot(camera)
    Image.fromarray(image).save(tmp_path / "a.jpg", quality=95)
    assert miss(*load_view(tmp_path / "a.jpg", camera, SIZE, None, device), point) < 0.05


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_framing_gives_pillows_pixels_from_arrays_and_tensors(device):
    camera = ring_of_cameras(225, 400)[0]
    bgr = np.random.default_rng(0).integers(256, size=(225, 400, 3), dtype=np.uint8)
    wanted = np.array(Image.fromarray(bgr).resize((256, 144), Image.Resampling.BILINEAR))[48:]
    for source in (bgr[..., ::-1], torch.from_numpy(bgr).flip(2).to(device)):
        image, _ = load_view(source, camera, SIZE, Framing(flip=True), device)
        assert np.abs(image - wanted[:, ::-1, ::-1].astype(int)).max() <= 1


def test_a_real_jpeg_at_half_scale_is_close_to_the_whole_one_resized(real_sample):
    frame = NuScenes(real_sample)[0]
    path, camera = frame.images[0], frame.cameras[0]
    assert Shots.of([frame], (256, 704)).pixels[0].shape == (450, 800, 3)
    fast, whole = (load_view(x, camera, (256, 704))[0] for x in (path, np.array(Image.open(path))))
    assert 0 < np.abs(fast - whole.astype(int)).mean() < 1


def test_the_crop_keeps_the_horizon_of_a_tall_image():
    camera = ring_of_cameras(400, 300)[0]
    _, cropped = load_view(spot(camera)[0], camera, SIZE)
    assert 10 < cropped.intrinsics[1, 2] < SIZE[0] / 2


@pytest.mark.parametrize(
    ("name", "mode"), [("a.JPG", "RGB"), ("a.png", "RGBA"), ("a.png", "P"), ("a.jpg", "CMYK")]
)
def test_case_10_red_stays_in_the_first_channel(tmp_path, name, mode):
    Image.new("RGB", (176, 99), "red").convert(mode).save(tmp_path / name)
    image, _ = load_view(tmp_path / name, ring_of_cameras()[0], SIZE)
    assert np.abs(image - np.array([255, 0, 0])).max() <= 2


def test_images_that_do_not_fit_their_camera_are_refused(tmp_path):
    camera = ring_of_cameras()[0]
    Image.new("RGB", (88, 50)).save(tmp_path / "half.png")
    Image.new("I;16", (176, 99)).save(tmp_path / "deep.png")
    for source, cause in [
        (tmp_path / "half.png", "half.png.*88x50.*CAM_FRONT is calibrated for 176x99"),
        (tmp_path / "deep.png", "8 bits"),
        (np.zeros((99, 176, 3)), "uint8"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_view(source, camera, SIZE)
