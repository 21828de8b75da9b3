import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from PIL import Image

from surround.classes import FREE, GROUND_LABELS, ROAD
from surround.data.nuscenes import NuScenes
from surround.data.occupancy import read_occupancy, write_grid_file
from surround.errors import InputError
from surround.fusion.colors import colored
from surround.fusion.fuse import fuse
from surround.fusion.tiles import Tiles, Volume
from surround.geometry import Pose, VoxelGrid
from surround.mesh import Mesh
from surround.mesh.files import load_mesh, save_street
from surround.mesh.simplify import import_open3d, simplify_street
from surround.sources import Grids
from surround.truth import Truth
from tests.small import FINE_GRID, edit_table

DOWN = np.array([0, 0, -1.0])
SCENE = "--scene", "town-0-val-0000"
VALIDATE = """
const bytes = new Uint8Array(require("fs").readFileSync(process.argv[2]));
require(process.argv[1]).validateBytes(bytes).then((r) => console.log(JSON.stringify(r.issues)));
"""


@pytest.fixture(scope="module")
def street(long_drive):
    return fuse(NuScenes(long_drive), Grids(long_drive / "gts"))


@pytest.fixture
def open3d():
    try:
        return import_open3d()
    except InputError as error:
        pytest.skip(str(error))


def under_the_wheels(street, mesh):
    """How far below the car's floor the mesh is, along the whole route, and its class there."""
    shares = np.linspace(0, 1, 9)[:, None, None, None]
    poses = (shares * street.ego[1:] + (1 - shares) * street.ego[:-1]).reshape(-1, 4, 4)
    points = np.vstack([(poses @ (0, y, 1, 1))[:, :3] for y in (-0.8, 0.01, 0.8)])
    hits = mesh.cast(points, DOWN)
    return hits.distance - 1, mesh.labels_at(hits)


def test_tiles_weigh_their_volumes_and_hold_only_the_surface():
    grid, tiles = VoxelGrid((-6, -6, -2), (0.4,) * 3, (30, 30, 100)), Tiles(0.4)
    heights, ones = grid.centers()[..., 2], np.ones(grid.shape)
    for step in range(30):
        pose = Pose.from_yaw(0.3 * step, (5 * step, 5 * step, 0)).matrix
        tiles.add(Volume(grid, heights - 0.1, 3 * ones, 11 * ones), pose)
        tiles.add(Volume(grid, heights - 0.5, ones, 13 * ones), pose)
    mesh = tiles.mesh()
    assert_allclose(mesh.vertices[:, 2], 0.2, atol=1e-4)
    assert set(mesh.labels) == {11} and mesh.trimesh.body_count == 1
    assert len(tiles.tiles) < 300, "the bounding box has 4,700"


def test_a_street_lies_on_the_truth_and_its_movers_leave_no_trails(street, long_drive):
    scene = NuScenes(long_drive)
    truth, shift = Truth(scene).scene(0), Pose.from_yaw(0, -street.origin)
    parked = truth.at(scene[0].timestamp_us).mesh.transformed(shift)
    off = parked.distance(street.still.vertices[::10])
    is_ground = np.isin(street.still.labels[::10], GROUND_LABELS)
    assert np.median(off[is_ground]) < 0.1 and off.max() < 1, "a voxel's diagonal is 0.7"
    assert len(street.bodies) > 5
    for i in (0, 11):
        true = truth.at(scene[i].timestamp_us).placed.transformed(shift)
        ego = street.ego[i, :2, 3]
        near = [m for b, m in street.placed(i) if np.hypot(*b.poses[i][:2, 3] - ego) < 20]
        assert np.quantile(true.distance(Mesh.join(near).vertices), 0.95) < 0.7


def test_the_route_is_drivable_even_where_no_frame_has_ground(long_drive, tmp_path):
    scene = NuScenes(long_drive)
    for i, token in enumerate(scene.tokens):
        labels = scene.occupancy(i)
        labels.semantics[:, 55:65] = FREE
        labels.semantics[:, 60, 4] = 15
        labels.semantics[:, 40:80][np.isin(labels.semantics[:, 40:80], GROUND_LABELS)] = FREE
        write_grid_file(tmp_path / token / "labels.npz", **vars(labels))
    street = fuse(scene, Grids(tmp_path))
    drop, labels = under_the_wheels(street, street.still)
    assert np.abs(drop).max() < 0.25 and set(labels) == {ROAD}


def test_no_road_is_invented_across_a_gap(long_drive, tmp_path):
    root = shutil.copytree(long_drive, tmp_path / "data")
    scene = NuScenes(root).subset([0, 11])

    def move_last(rows):
        for row in (row for row in rows if row["timestamp"] == scene[1].timestamp_us):
            row["translation"][0] += 300

    edit_table(root, "ego_pose", move_last)
    street = fuse(NuScenes(root).subset([0, 11]), Grids(root / "gts"))
    assert street.still.distance(street.ego[:, :3, 3].mean(axis=0)[None]) > 100


def test_poses_without_height_give_one_road(cli, real_drive, tmp_path):
    cli("labels", real_drive, "--out", tmp_path, "--workers", 0)
    street = fuse(scene := NuScenes(real_drive), Grids(tmp_path))
    assert street.ego[-1, 2, 3] == pytest.approx(-1.94, abs=0.05)
    road = street.still.by_class()[ROAD]
    for i in (0, 10):
        scan = scene.scan(i).transformed(Pose(street.ego[i]))
        assert np.median(road.distance(scan.points[scan.labels == ROAD][::10])) < 0.03
    assert np.abs(under_the_wheels(street, street.still)[0]).max() < 0.15


def test_a_glb_has_named_nodes_that_move_along_their_tracks(street, long_drive, tmp_path):
    save_street(path := tmp_path / "street.glb", street)
    content, tracks = path.read_bytes(), json.loads((tmp_path / "street.glb.json").read_text())
    (length,) = struct.unpack("<I", content[12:16])
    tree, data = json.loads(content[20 : 20 + length]), content[28 + length :]
    names, (drive,) = [node["name"] for node in tree["nodes"]], tree["animations"]
    assert {"driveable_surface", "manmade", *(each["name"] for each in tracks["objects"])} <= {
        *names
    }

    def keys(body, path, end):
        target = {"node": names.index(body["name"]), "path": path}
        (channel,) = (channel for channel in drive["channels"] if channel["target"] == target)
        accessor = tree["accessors"][drive["samplers"][channel["sampler"]][end]]
        view = tree["bufferViews"][accessor["bufferView"]]
        values = np.frombuffer(data, "<f4", view["byteLength"] // 4, view["byteOffset"])
        return values.reshape(accessor["count"], -1)

    scene = NuScenes(long_drive)
    for body in tracks["objects"]:
        boxes = scene.world_boxes(last := body["frames"][-1])
        box = boxes[boxes.track == int(body["name"].rpartition("_")[2]) - 1]
        assert_allclose(
            np.add(body["translation"][-1], tracks["world_origin"]), box.center[0], atol=1e-3
        )
        x, y, z = body["translation"][-1]
        assert_allclose(keys(body, "translation", "output")[-1], (x, z, -y), atol=1e-3)
        assert keys(body, "translation", "input")[-1] == last / 2
        *axis, w = keys(body, "rotation", "output")[-1]
        x, y, z = box.rotation[0, :, 0]
        assert_allclose(Pose.from_quaternion([w, *axis]).linear[:, 0], (x, z, -y), atol=1e-4)
        shown = keys(body, "scale", "output")[:, 0]
        assert (shown[0], shown[-1]) == (body["frames"][0] == 0, last == 11)


def test_files_pass_the_khronos_validator(street, tmp_path):
    validator = Path(sys.prefix, "node_modules", "gltf-validator")
    if not validator.is_dir():
        pytest.skip("needs `make validator`")
    save_street(tmp_path / "street.glb", street)
    Mesh.empty().save(tmp_path / "empty.glb")
    for path in tmp_path.glob("*.glb"):
        printed = subprocess.run(["node", "-e", VALIDATE, validator, path], capture_output=True)
        issues = json.loads(printed.stdout)
        assert issues["numErrors"] == issues["numWarnings"] == 0, issues["messages"][:3]


def test_simplified_files_open_in_open3d_and_keep_their_road(street, open3d, tmp_path):
    small = near_the_route(street)
    fewer = simplify_street(small, budget := small.face_count // 8)
    assert 0.9 * budget < fewer.face_count <= budget
    drop, labels = under_the_wheels(fewer, fewer.still)
    assert np.abs(drop).max() < 0.3 and set(labels) == {ROAD}
    for suffix, faces in dict(glb=fewer.face_count, ply=0, obj=0).items():
        save_street(path := tmp_path / f"street.{suffix}", fewer)
        opened = open3d.io.read_triangle_mesh(str(path))
        assert len(opened.triangles) == pytest.approx(faces or len(fewer.still.faces), rel=0.01)
    with pytest.raises(InputError, match="cannot be simplified to 20 faces"):
        simplify_street(fewer, 20)


def near_the_route(street):
    """Within 12 m of the route, which is quicker to simplify."""
    apart = np.linalg.norm(street.still.vertices[:, None] - street.ego[:, :3, 3], axis=2).min(
        axis=1
    )
    part = street.still.part(apart[street.still.faces[:, 0]] < 12)
    return street.map(lambda mesh: part if mesh is street.still else mesh)


def test_colours_come_from_the_cameras_that_see_a_vertex(street, long_drive, tmp_path):

    scene = NuScenes(shutil.copytree(long_drive, tmp_path / "data"))
    for frame in scene:
        for camera, path in zip(frame.cameras, frame.images, strict=True):
            color = (255, 0, 0) if "LEFT" in camera.name else (0, 0, 255)
            Image.new("RGB", (camera.width, camera.height), color).save(path)
    still = colored(street, scene).still
    x, y, _ = Pose(street.ego[6]).inverse().apply(still.vertices).T
    for side, channel in ((1, 0), (-1, 2)):
        beside = (np.abs(x) < 2) & (np.abs(side * y - 5) < 1) & np.isin(still.labels, GROUND_LABELS)
        assert np.median(still.colors[beside, channel]) > 2 * np.median(
            still.colors[beside, 2 - channel]
        )


def test_the_command_takes_files_folders_and_checkpoints(
    cli, towns, predictions, weights, tmp_path
):
    def mesh(source, *options):
        cli("mesh", source, "--out", tmp_path / "out.glb", "--overwrite", *options)
        return load_mesh(tmp_path / "out.glb")

    token, data = "town-0-val-0000-0002", ("--data", towns)
    labels = read_occupancy(path := towns / "gts/town-0-val-0000" / token / "labels.npz")
    solid = labels.grid.centers()[labels.semantics < FREE]
    assert_allclose(mesh(path).trimesh.bounds, [solid.min(0) - 0.4, solid.max(0) + 0.4], atol=1e-4)
    assert len(mesh(path, "--resolution", 0.2).faces) > 5 * len(mesh(path, "--colors", *data).faces)

    for coarse in (1.0, 1.6):
        assert mesh(path, "--resolution", coarse).cast(np.array([1.1, 0.1, 2]), DOWN).face >= 0

    saved = load_mesh(predictions / "meshes" / f"{token}.glb")
    for same in (
        mesh(predictions / "occupancy" / f"{token}.npz"),
        mesh(weights, *data, "--frame", token),
    ):
        assert np.quantile(saved.distance(same.vertices), 0.99) < 0.01
    assert len(mesh(weights, *data, "--frame", token, "--resolution", 0.2).faces) > 8 * len(
        saved.faces
    )
    for folder in (predictions, predictions / "occupancy", towns / "gts"):
        assert ROAD in mesh(folder, *data, *SCENE).labels
    assert ROAD in mesh(towns / "gts/town-0-val-0000", *data).labels
    assert len(json.loads((tmp_path / "out.glb.json").read_text())["timestamps_us"]) == 3


def test_refusals_and_empty_scenes(cli, refused, own_towns, tmp_path):
    gts, out = own_towns / "gts", ("--out", tmp_path / "out.glb")
    one, data = next(gts.rglob("labels.npz")), ("--data", own_towns)
    assert "--data ROOT" in refused("mesh", gts, *out)
    assert "--scene" in refused("mesh", gts, *out, *data)
    assert "none of the chosen frames" in refused("mesh", own_towns / "maps", *out, *data)
    assert ".glb, .ply, .obj" in refused("mesh", one, "--out", tmp_path / "out.stl")
    for source in ((one,), (gts, *data, *SCENE)):
        assert "GB of memory" in refused("mesh", *source, *out, "--resolution", 1e-4)

    edit_table(own_towns, "sample_annotation", list.clear)
    nothing = np.zeros(FINE_GRID.shape, np.uint8)
    for path in gts.rglob("labels.npz"):
        write_grid_file(
            path, FINE_GRID, semantics=nothing + FREE, mask_lidar=nothing, mask_camera=nothing
        )
    assert "Wrote 0 faces" in cli("mesh", gts, *out, *data, *SCENE, "--colors")
    assert not trimesh.load_scene(tmp_path / "out.glb").geometry
    assert "--overwrite" in refused("mesh", one, *out)
