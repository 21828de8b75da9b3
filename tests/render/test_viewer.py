import io

import numpy as np
from PIL import Image

from surround.data.frame import Frame
from surround.geometry import Boxes, Pose
from surround.mesh import mesh_from_boxes
from surround.mesh.street import Body, Street
from surround.render.page import Section, write_page
from surround.render.viewer import Viewer
from tests.small import ring_of_cameras

NASTY = '</script></iframe>"><script>document.title="run"</script>'
CAR, VEGETATION = 4, 16


def test_the_viewer_orbits_plays_toggles_and_keeps_text_as_text(browse, tmp_path):
    tree, car = (
        mesh_from_boxes(Boxes.upright(center, (4, 4, 4), 0, label))
        for center, label in (((10, 0, 2), VEGETATION), ((0, 0, 0), CAR))
    )
    poses = {i: Pose.from_yaw(0, (5, y, 2)).matrix for i, y in enumerate((7, -7))}
    street = Street(
        tree,
        (Body(1, CAR, np.ones(3), poses, car),),
        times_us=np.array([0, 500_000, 1_000_000]),
        ego=np.tile(np.eye(4), (3, 1, 1)),
    )
    cameras = ring_of_cameras(9, 16)[:1]
    frames = [Frame(cameras, (np.full((9, 16, 3), n, np.uint8),)) for n in (0, 100, 200)]
    viewer = Viewer({NASTY: street, "bare": Street(tree)}, frames)
    write_page(tmp_path / "page.html", "Title", "", [Section(NASTY, viewer=viewer)])
    page = browse(tmp_path / "page.html")
    page.wait_for_function("document.querySelector('.viewer').k3d")

    def places():
        """The mean column of the car's pixels, and of the tree's; None for what is not shown."""
        page.wait_for_timeout(300)
        shot = Image.open(io.BytesIO(page.locator("iframe").screenshot())).convert("RGB")
        red, green, blue = np.moveaxis(np.asarray(shot, int), -1, 0)
        masks = (blue > red + 70) & (blue > green + 30), (green > red + 30) & (green > blue + 30)
        return [np.nonzero(mask)[1].mean() if mask.sum() > 200 else None for mask in masks]

    first_image, (car_at, tree_at) = page.locator("img").get_attribute("src"), places()
    assert car_at < tree_at
    page.get_by_label("Time").fill("1")
    assert places()[0] > tree_at and page.locator("output").inner_text() == "0.5 s"
    assert page.locator("img").get_attribute("src") != first_image
    page.get_by_label("Source").select_option("bare")
    assert places()[0] is None
    page.get_by_label("Source").select_option(NASTY)
    page.get_by_label("Time").fill("2")
    assert places()[0] is None, "its track has ended"

    box = page.locator("iframe").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 200)
    page.mouse.down()
    page.mouse.move(box["x"] + 330, box["y"] + 200)
    page.mouse.up()
    assert abs(places()[1] - tree_at) > 20
    page.get_by_label("vegetation").uncheck()
    assert places()[1] is None and page.title() == "Title"
    page.get_by_role("button", name="Play").click()
    page.wait_for_function("document.querySelector('[type=range]').value != 2")
