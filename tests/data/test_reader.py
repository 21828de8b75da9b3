import codecs
import contextlib
import json
import pickle
import random
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from platformdirs import user_cache_path

from surround.data import index_cache
from surround.data.nuscenes import NuScenes
from surround.data.writer import TABLES, write_dataset
from surround.errors import InputError
from tests.small import GRID, edit_table, files_in


def assert_same(ours, theirs):
    assert ours.tokens == theirs.tokens
    for i in range(len(ours)):
        assert_allclose(np.sort(ours.boxes(i).center, 0), np.sort(theirs.boxes(i).center, 0))
        assert_array_equal(ours.scan(i).labels, theirs.scan(i).labels)
        for a, b in zip(ours[i].cameras, theirs[i].cameras, strict=True):
            assert_allclose(a.key_from_cam.matrix, b.key_from_cam.matrix, atol=1e-9)


def test_splits_scenes_and_supervision(towns):
    val = NuScenes(towns, split="val")
    assert [frame.scene for frame in val] == ["town-0-val-0000"] * 3 + ["town-0-val-0001"] * 3
    assert [drive.tolist() for drive in val.drives()] == [[0, 1, 2], [3, 4, 5]]
    assert val.occupancy(0).grid == GRID
    before, now, after = map(val.world_boxes, range(3))
    tracks = sorted(set(before.track) & set(now.track) & set(after.track))
    before, now, after = (
        b[np.array([list(b.track).index(t) for t in tracks])] for b in (before, now, after)
    )
    assert_allclose(now.velocity, after.center - before.center, atol=1e-6)
    assert np.abs(now.velocity).max() > 1
    with pytest.raises(InputError, match="Did you mean 'val'"):
        NuScenes(towns, split="vall")


def test_the_index_is_cached_outside_the_dataset_and_follows_its_tables(own_towns, monkeypatch):
    builds, build = [], index_cache.build_index
    monkeypatch.setattr(
        index_cache, "build_index", lambda folder: builds.append(1) or build(folder)
    )
    before = files_in(own_towns)
    height = NuScenes(own_towns).world_boxes(0).size[0, 2]
    NuScenes(own_towns)
    assert len(builds) == 1 and files_in(own_towns) == before
    edit_table(own_towns, "sample_annotation", lambda rows: rows[0].update(size=[1, 2, height + 1]))
    assert NuScenes(own_towns).world_boxes(0).size[0].tolist() == [2, 1, height + 1]


def test_a_damaged_cache_is_rebuilt(own_towns, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    NuScenes(own_towns)
    (path,) = user_cache_path("surround").rglob("boxes.npy")
    path.write_bytes(path.read_bytes()[:300])
    assert len(NuScenes(own_towns).boxes(11)) > 10


def test_workers_get_a_map_of_the_index_and_no_copy(towns):
    dataset = NuScenes(towns, split="val")
    sent = pickle.dumps(dataset)
    assert len(sent) < 2000 and isinstance(pickle.loads(sent).index.boxes, np.memmap)
    assert_same(pickle.loads(sent), dataset)


def test_tables_as_people_save_them_read_the_same(towns, own_towns):
    for path in own_towns.glob("*/*.json"):
        content = json.loads(path.read_text())
        if isinstance(content, list):
            random.Random(0).shuffle(content)
        text = json.dumps(content, indent=2).replace("\n", "\r\n").replace("/", "\\\\")
        path.write_bytes(codecs.BOM_UTF8 + text.encode())
    assert_same(NuScenes(own_towns), NuScenes(towns))


def test_case_8_each_camera_uses_its_own_ego_pose(own_towns):
    before = NuScenes(own_towns)[0]
    travel = before.world_from_key.apply_to_vectors(np.array([0.4, 0, 0]))

    def fire_late(poses):
        poses[0]["translation"] = (poses[0]["translation"] + travel).tolist()

    edit_table(own_towns, "ego_pose", fire_late)
    for old, new in zip(before.cameras, NuScenes(own_towns)[0].cameras, strict=True):
        moved = new.key_from_cam.translation - old.key_from_cam.translation
        assert_allclose(moved, (0.4 * (new.name == "CAM_FRONT"), 0, 0), atol=1e-9)


def test_cameras_alone_are_enough(towns, own_towns):
    for table in ("sample_annotation", "instance", "category", "attribute", "lidarseg"):
        next(own_towns.glob(f"*/{table}.json")).unlink()
    shutil.rmtree(own_towns / "gts")
    edit_table(
        own_towns,
        "sample_data",
        lambda rows: rows.__setitem__(slice(None), [r for r in rows if r["width"]]),
    )
    bare = NuScenes(own_towns)
    assert (bare.boxes(0), bare.scan(0), bare.occupancy(0)) == (None, None, None)
    a_millisecond_later = NuScenes(towns)[4].world_from_key
    assert_allclose(bare[4].world_from_key.matrix, a_millisecond_later.matrix, atol=0.011)


@pytest.mark.parametrize(
    ("table", "change", "cause"),
    [
        ("ego_pose", dict(rotation=[0, 0, 0, 0]), "unit quaternion"),
        ("ego_pose", dict(translation=[1, 2]), "translation"),
        ("sample_data", dict(ego_pose_token="nope"), "ego_pose_token 'nope'"),
        ("sample_data", dict(width=0), "height and width"),
        ("sample_data", dict(timestamp=10**30), "timestamp"),
        ("calibrated_sensor", dict(camera_intrinsic=[]), "camera_intrinsic"),
        ("sample_annotation", dict(size=[1, 0, 1]), "size"),
        ("sample", dict(token="../outside"), "cannot be a path"),
        ("sample", dict(token="town-0-train-0000-0001"), "more than once"),
    ],
)
def test_a_broken_record_is_named(own_towns, table, change, cause):
    edit_table(own_towns, table, lambda rows: rows[0].update(change))
    with pytest.raises(InputError, match=f"{table}.json.*{cause}"):
        NuScenes(own_towns)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=4),
    max_leaves=5,
)


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(table=st.sampled_from([*TABLES, "lidarseg"]), field=st.integers(0, 20), value=json_values)
def test_any_value_in_any_field_is_read_or_refused(own_towns, table, field, value):
    (path,) = own_towns.glob(f"*/{table}.json")
    original = path.read_bytes()
    edit_table(
        own_towns, table, lambda rows: rows[0].update({list(rows[0])[field % len(rows[0])]: value})
    )
    try:
        with contextlib.suppress(InputError):
            dataset = NuScenes(own_towns)
            assert (
                len(dataset) == 12
                and np.isfinite(dataset.boxes(0).center).all()
                and dataset[0].cameras
            )
    finally:
        path.write_bytes(original)


def test_broken_scans_are_named(own_towns):
    dataset = NuScenes(own_towns)
    dataset.scan_path(0).write_bytes(b"1234")
    dataset.lidarseg_path(1).write_bytes(b"12")
    with pytest.raises(InputError, match=r"pcd.bin.*whole number"):
        dataset.scan(0)
    with pytest.raises(InputError, match=r"lidarseg.bin.*2 labels"):
        dataset.scan(1)


def test_several_versions_need_a_name(own_towns):
    shutil.copytree(own_towns / "v1.0-towns", own_towns / "v2")
    with pytest.raises(InputError, match="name one"):
        NuScenes(own_towns)
    assert len(NuScenes(own_towns, "v2")) == 12


def test_the_writer_never_replaces_a_folder(towns):
    with pytest.raises(InputError, match="already holds"), write_dataset(towns, "v1.0-mini"):
        pass
