import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

from surround.classes import FREE, GROUND_LABELS, OTHER_FLAT, ROAD, SIDEWALK, TERRAIN
from surround.data.maps import MapFiles, find_maps
from surround.data.nuscenes import NuScenes
from surround.data.occupancy import write_grid_file
from surround.errors import InputError
from surround.geometry import Camera, Pose
from surround.geometry.camera import patch_centers
from surround.layout.draw import COLOR_CODES, SHADES
from surround.layout.edit_file import Bend, Edits, read_edits
from surround.layout.editor import FIRST_ADDED
from surround.layout.paint import MARKINGS, Paint
from surround.layout.warp import Arc
from surround.truth import Truth
from tests.small import FINE_GRID, edit_table, files_in, keep_rows

CUT_IN = """
add:
  - {class: truck, at: [9, 3], velocity: [0, -3], until_s: 1, relative_to: ego}
"""


def layouts(out, scene, i):
    """Each camera's arrays, with the camera that they state and the point behind each pixel."""
    for camera in scene.cameras(i):
        arrays = dict(np.load(out / scene.tokens[i] / f"{camera.name}.npz"))
        shape, pose = arrays["depth"].shape, Pose(arrays["key_from_cam"])
        own = Camera(camera.name, arrays["intrinsics"], pose, *shape)
        points = own.lift(patch_centers(*shape), arrays["depth"].ravel()).reshape(*shape, 3)
        yield arrays | {"camera": own, "points": points}


@pytest.fixture
def draw(cli, tmp_path):
    def run(root, *options, edits=None):
        out = tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
        if edits:
            (tmp_path / "edits.yaml").write_text(edits)
            options += ("--edits", tmp_path / "edits.yaml")
        cli("layout", root, "--out", out, "--workers", 0, *options)
        return out

    return run


@pytest.fixture(scope="module")
def short_drive(long_drive, tmp_path_factory):
    """Its first three frames."""
    root = shutil.copytree(long_drive, tmp_path_factory.mktemp("short") / "data")
    kept = NuScenes(root).tokens[:3]
    for table in ("sample", "sample_data", "sample_annotation"):
        keep_rows(root, table, lambda row: row.get("sample_token", row["token"]) in kept)
    edit_table(
        root,
        "sample_annotation",
        lambda rows: [r.update(next="") for r in rows if r["sample_token"] == kept[-1]],
    )
    return root


@pytest.mark.parametrize(("source", "share"), [("truth", 0.99), ("labels", 0.8), ("boxes", 0.4)])
def test_layouts_show_what_the_cameras_saw(draw, short_drive, source, share):
    scene, out, agree = NuScenes(short_drive), draw(short_drive, "--source", source), []
    moving, pose, boxes = Truth(scene).scene(1), scene.world_from_key(1), scene.boxes(1)
    for layout, time_us in zip(layouts(out, scene, 1), scene.exposures_us(1), strict=True):
        camera, semantics = layout["camera"].transformed(pose), layout["semantics"].ravel()
        rays = camera.rays(patch_centers(camera.height, camera.width))
        hits = moving.at(time_us).cast(camera.key_from_cam.translation, rays)
        ends = camera.key_from_cam.translation + rays * hits.distance.clip(max=999)[:, None]
        counts = FINE_GRID.contains(pose.inverse().apply(ends))
        true = np.where(hits.face < 0, FREE, moving.face_labels[hits.face])
        agree.append((semantics == true)[counts | (source == "truth")])
        if source == "truth":
            assert np.quantile(abs(layout["depth"].ravel() - hits.distance)[counts], 0.99) < 0.02
        assert ((layout["depth"] > 0) == (layout["semantics"] < FREE)).all()
        for instance in np.unique(layout["instances"])[1:]:
            box = boxes[boxes.track == instance - 1].grown(1.2)
            assert box.contains(layout["points"][layout["instances"] == instance]).all()
        picture = np.asarray(Image.open(out / scene.tokens[1] / f"{camera.name}.png"))
        codes = (picture[..., None, :] == COLOR_CODES).all(axis=-1).argmax(axis=-1)
        plain = layout["markings"] == 0
        assert (codes[plain] // (2 * len(SHADES)) == layout["semantics"][plain]).all()
    assert np.concatenate(agree).mean() >= share


def test_crossings_and_lines_lie_on_the_paint_in_the_images(draw, long_drive):
    scene, out = NuScenes(long_drive), draw(long_drive, "--source", "boxes")
    light = {name: [] for name in MARKINGS}
    for i in range(0, 12, 2):
        for layout, path in zip(layouts(out, scene, i), scene[i].images, strict=True):
            grey = np.asarray(Image.open(path).convert("L"), float)
            road = (layout["semantics"] == ROAD) & (layout["depth"] < 12)
            for number, name in enumerate(MARKINGS):
                light[name] += grey[road & (layout["markings"] == number)].tolist()
    marked = light["lane_divider"] + light["road_divider"]
    assert len(marked) > 100 and np.mean(marked) > 1.15 * np.mean(light["none"])


def test_real_boxes_and_road_line_up_with_the_scan(draw, real_drive):
    scene, out = NuScenes(real_drive), draw(real_drive, "--image-size", 64, 176)
    scan, found, true = scene.scan(5), [], []
    for layout in layouts(out, scene, 5):
        own = scan[layout["camera"].sees(scan.points) & (np.hypot(*scan.points[:, :2].T) < 20)]
        column, row = (layout["camera"].project(own.points)[0] + 0.5).astype(int).T
        found += layout["semantics"][row, column].tolist()
        true += own.labels.tolist()
    for label in (ROAD, 1):
        assert (np.array(found)[np.array(true) == label] == label).mean() > 0.8


def test_a_hole_in_the_map_keeps_what_lies_in_it(tmp_path):
    nodes, polygons = [], []

    def ring(half):
        corners = [(50 + x * half, 50 + y * half) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
        nodes.extend(dict(token=f"{x} {y}", x=x, y=y) for x, y in corners)
        return [f"{x} {y}" for x, y in corners]

    polygons.append(
        dict(token="road", exterior_node_tokens=ring(20), holes=[dict(node_tokens=ring(10))])
    )
    polygons.append(dict(token="island", exterior_node_tokens=ring(5), holes=[]))
    layers = dict(
        drivable_area=[dict(polygon_tokens=["road"])], walkway=[dict(polygon_token="island")]
    )
    (path := tmp_path / "map.json").write_text(
        json.dumps(dict(node=nodes, line=[], polygon=polygons, **layers))
    )
    spots = np.array([(50 + x, 50.0) for x in (0, 7, 15, 25, 900)])
    assert Paint(MapFiles(None, path), spots[0]).ground(spots).tolist() == [
        SIDEWALK,
        TERRAIN,
        ROAD,
        TERRAIN,
        TERRAIN,
    ]


def test_it_resumes_and_refuses_other_layouts(cli, refused, towns, predictions, tmp_path):
    command = "layout", towns, "--out", tmp_path, "--image-size", 32, 88, "--source", predictions
    assert "Drew 6 of 12" in cli(*command, "--workers", 2)
    before = files_in(tmp_path)
    (lost := tmp_path / "town-0-val-0000-0001/CAM_BACK.png").unlink()
    assert "Drew 1 of 12" in cli(*command, "--workers", 0) and files_in(tmp_path) == before
    assert Image.open(lost).size == (88, 32)
    assert "--overwrite" in refused(*command, "--as-boxes")
    assert "GB of memory" in refused(*command, "--image-size", 10**6, 10**6)


@pytest.mark.parametrize("source", ["truth", "labels", "boxes"])
def test_a_cut_in_has_matching_pixels_boxes_and_voxels(draw, short_drive, source):
    out = draw(short_drive, "--source", source, edits=CUT_IN)
    edited = NuScenes(out / "dataset")
    for i, y in enumerate((3, 1.5, 0)):
        truck, labels = edited.boxes(i)[-1:], edited.occupancy(i)
        assert_allclose(truck.center[0], (9, y, 1.4), atol=0.25)
        assert_allclose(truck.center[0, :2], (9, y), atol=1e-6)
        points = np.vstack(
            [v["points"][v["instances"] == FIRST_ADDED + 1] for v in layouts(out, edited, i)]
        )
        assert len(points) > 500 and truck.grown(0.6).contains(points).all()
        found = labels.semantics[truck.grown(0.2).voxels(labels.grid) >= 0]
        assert (found == 10).sum() > 300 and (labels.mask_camera & (labels.semantics == 10)).any()
    under_car, before, behind = labels.grid.index(np.array([(1, 0, 0), (4, 0, 1), (16, 0, 1.0)]))
    assert labels.semantics[*under_car] == ROAD
    assert labels.mask_camera[*before] and not labels.mask_camera[*behind]


@pytest.mark.parametrize("source", ["truth", "labels"])
def test_objects_are_removed_moved_and_turned(draw, short_drive, source):
    scene, plain = NuScenes(short_drive), draw(short_drive, "--source", source)
    boxes, old = scene.boxes(0), scene.occupancy(0)
    cars = boxes[(boxes.label == 4) & old.grid.contains(1.2 * boxes.center)]
    gone, moved = (cars[[n]] for n in np.argsort(np.hypot(*cars.center[:, :2].T))[:2])
    edits = f"""
    remove: [{gone.center[0, :2].round().tolist()}]
    move: [{{object: {moved.track[0] + 1}, by: [1, 0], turn_deg: 90}}]
    """
    out = draw(short_drive, "--source", source, edits=edits)
    seen = [
        {n for v in layouts(each, scene, 0) for n in v["instances"].flat} for each in (plain, out)
    ]
    assert gone.track[0] + 1 in seen[0] - seen[1]
    edited = NuScenes(out / "dataset")
    new, labels = edited.boxes(0), edited.occupancy(0)
    goal = moved.center + moved.rotation[:, :, 0]
    turned = new[np.linalg.norm(new.center - goal, axis=1) < 0.1]
    assert len(new) == len(boxes) - 1 and np.sin(turned.yaw - moved.yaw) == pytest.approx(
        1, abs=1e-3
    )
    left = gone.voxels(old.grid) >= 0
    assert (old.semantics[left] == 4).any() and not (labels.semantics[left] == 4).any()
    assert np.isin(labels.semantics[left.any(axis=2)], GROUND_LABELS).any(axis=1).all()
    voxels = old.grid.centers()[labels.semantics == 4]
    assert (
        turned.grown(0.4).contains(voxels).sum() > 40
        and new.grown(0.6).contains(voxels).any(axis=0).all()
    )
    far = (
        np.linalg.norm(
            old.grid.centers()[..., None, :] - np.vstack([gone.center, goal]), axis=-1
        ).min(-1)
        > 5
    )
    assert (labels.semantics == old.semantics)[far].mean() > 0.9995


@pytest.mark.parametrize("source", ["truth", "labels"])
def test_a_bent_street_with_a_new_lane_from_a_shifted_car(draw, short_drive, source):
    edits = """
    lanes: [{path: [[-20, -9], [40, -9]], width: 4}]
    bend: {start: -10, length: 40, turn_deg: 45}
    ego: {by: [0, 0.8], turn_deg: 10}
    rig: {by: [0, 0, 0.5], pitch_deg: -5, cameras: [CAM_FRONT]}
    """
    scene, out = NuScenes(short_drive), draw(short_drive, "--source", source, edits=edits)
    edited, arc = NuScenes(out / "dataset"), Arc(Bend(45, -10, 40))
    start_from_new = scene.world_from_key(0).inverse() @ edited.world_from_key(2)
    start_from_old = scene.world_from_key(0).inverse() @ scene.world_from_key(2)
    assert_allclose(start_from_new.translation, arc.forward(start_from_old.apply([(0, 0.8, 0)]))[0])
    for old, new in zip(scene.cameras(2), edited.cameras(2), strict=True):
        is_front = old.name == "CAM_FRONT"
        assert_allclose(
            new.key_from_cam.translation - old.key_from_cam.translation,
            (0, 0, is_front / 2),
            atol=1e-6,
        )
        assert new.key_from_cam.linear[2, 2] == pytest.approx(-0.087 * is_front, abs=0.005)

    labels, views = edited.occupancy(2), list(layouts(out, edited, 2))
    points, semantics, markings = (
        np.concatenate([v[key] for v in views]) for key in ("points", "semantics", "markings")
    )
    is_near = (semantics < FREE) & (np.abs(points) < (15, 15, 3)).all(axis=-1)
    points, semantics, markings = points[is_near], semantics[is_near], markings[is_near]
    around = np.array(list(np.ndindex(3, 3, 3))) - 1
    voxels = labels.semantics[
        *(labels.grid.index(points)[:, None] + around).clip(0, (119, 119, 11)).T
    ]
    assert (voxels == semantics).any(axis=0).mean() > 0.97, "the voxels are where the pixels are"
    aside = np.abs(arc.backward(start_from_new.apply(points))[:, 1] + 9)
    assert set(semantics[(aside < 1.4) & (semantics > 10)]) == {ROAD}
    assert (markings[(np.abs(aside - 2) < 0.03) & (semantics == ROAD)] == 1).mean() > 0.9


@given(st.floats(-90, 90), st.floats(-20, 20), st.floats(30, 100), st.integers(0, 99))
def test_an_arc_is_undone_and_keeps_the_length_of_its_axis(turn, start, length, seed):
    arc = Arc(Bend(round(turn, 1), start, length))
    points = np.random.default_rng(seed).uniform(-80, 80, (50, 3))
    points = points[~arc.folds(points)]
    assert_allclose(arc.backward(arc.forward(points)), points, atol=1e-6)
    axis = arc.forward(np.outer(np.arange(-40, 140), (1, 0, 0.0)))
    assert_allclose(np.linalg.norm(np.diff(axis, axis=0), axis=1), 1, atol=1e-3)
    assert np.degrees(np.arctan2(*(axis[-1] - axis[-2])[1::-1])) == pytest.approx(round(turn, 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("add: [{class: lorry, at: [1, 2]}]", "unknown class 'lorry'"),
        ("add: [{class: car, at: [1, .nan]}]", r"\$.add\[0\].at\[1\]"),
        ("add: [{class: car, at: [1,5, 2]}]", "length 2"),
        ("remove: [1]\nremove: [2]", "'remove' is given twice"),
        ("ego: {turn_deg:10}", "unknown field `turn_deg:10`"),
        ("eggo: {}", "unknown field `eggo`"),
        ("bend: {turn_deg: 90, length: 5}", "radius"),
        ("add:\n\t- x", "line 2"),
        ("add: !!python/object/apply:print [1]", "constructor"),
        ("[" * 5000, "cannot read"),
        ("#" * 70_000, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_in_an_edit_file_are_named(tmp_path, text, message):
    (tmp_path / "edits.yaml").write_text(text)
    with pytest.raises(InputError, match=f"edits.yaml.*{message}"):
        read_edits(tmp_path / "edits.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_edit_file_from_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "clean.yaml").write_text(CUT_IN)
    (tmp_path / "saved.yaml").write_text(
        f"# é{CUT_IN}remove:\n".replace("[9,", "[9e0,"), encoding, newline="\r\n"
    )
    assert read_edits(tmp_path / "saved.yaml") == read_edits(tmp_path / "clean.yaml") != Edits()


@given(st.text("admovergly:[]{},-&*!|>?1.<\n ", max_size=40))
def test_any_text_is_edits_or_a_clear_refusal(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.yaml").write_text(text)
    try:
        assert isinstance(read_edits(path), Edits)
    except InputError as error:
        assert "fuzzed.yaml" in str(error) and "\n" not in str(error)


def test_edits_that_name_nothing_are_refused_before_any_output(refused, short_drive, tmp_path):
    for text, message in {
        "remove: [99999]": "instance number 99999",
        "remove: [[500, 0]]": "within 3 m",
        "rig: {cameras: [CAM_FRNT]}": "Did you mean 'CAM_FRONT'",
    }.items():
        (path := tmp_path / "edits.yaml").write_text(text)
        assert message in refused("layout", short_drive, "--out", tmp_path / "out", "--edits", path)
    assert not (tmp_path / "out").exists()


def test_the_manuals_edit_file_is_valid(tmp_path):
    page = (Path(__file__).resolve().parents[2] / "docs/layouts.md").read_text()
    (tmp_path / "edits.yaml").write_text(page.split("```yaml")[1].split("```")[0])
    assert read_edits(tmp_path / "edits.yaml").remove == (17, (12, -4))


def test_no_edit_leaves_predicted_voxels_and_the_map_as_they_are(draw, towns, predictions):
    out = draw(towns, "--scene", "town-0-val-0000", "--source", predictions, edits="# nothing")
    edited = NuScenes(out / "dataset")
    saved = np.load(predictions / "occupancy" / f"{edited.tokens[1]}.npz")["semantics"]
    assert (edited.occupancy(1).semantics == saved).all() and (saved < FREE).any()
    assert find_maps(edited)["town-0-val-0000"].expansion


def test_the_map_names_ground_without_classes_in_pixels_and_voxels(draw, short_drive, tmp_path):
    scene = NuScenes(short_drive)
    for i, token in enumerate(scene.tokens):
        labels = scene.occupancy(i)
        labels.semantics[np.isin(labels.semantics, GROUND_LABELS)] = OTHER_FLAT
        write_grid_file(tmp_path / "made" / token / "labels.npz", **vars(labels))
    far = scene.boxes(0).track[np.hypot(*scene.boxes(0).center[:, :2].T).argmax()] + 1
    out = draw(short_drive, "--source", tmp_path / "made", edits=f"remove: [{far}]")
    assert np.mean([view["semantics"] == ROAD for view in layouts(out, scene, 0)]) > 0.1
    was_road = scene.occupancy(0).semantics == ROAD
    assert (NuScenes(out / "dataset").occupancy(0).semantics[was_road] == ROAD).mean() > 0.9


def test_detections_alone_are_drawn_as_boxes(draw, towns, predictions, tmp_path):
    (tmp_path / "boxes").mkdir()
    shutil.copy(predictions / "detections.json", tmp_path / "boxes")
    out = draw(towns, "--source", tmp_path / "boxes", "--score-thr", 0)
    assert any(view["instances"].any() for view in layouts(out, NuScenes(towns, split="val"), 0))


def test_an_edited_dataset_is_never_stale_and_its_images_are_safe(cli, refused, towns, tmp_path):
    (edits := tmp_path / "edits.yaml").write_text(CUT_IN)
    command = "layout", towns, "--scene", "town-0-val-0000", "--edits", edits, "--workers", 0
    command += "--out", (out := tmp_path / "out")
    cli(*command)
    next(out.glob("*/*.png")).unlink()
    assert "Drew 1 of 3" in cli(*command)
    old = shutil.copytree(out / "dataset", tmp_path / "old")
    edits.write_text("ego: {by: [1, 0]}")
    cli(*command, "--overwrite")
    shutil.copytree(old, out / "dataset", dirs_exist_ok=True)
    assert "not made from this data" in refused(*command)
    (image := NuScenes(out / "dataset")[0].images[0]).parent.mkdir(parents=True)
    image.write_bytes(b"generated")
    assert "must not be replaced" in refused(*command, "--overwrite") and image.exists()
