from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from surround import NuScenes
from surround.data.futures import Futures, Track
from surround.render.video import write_video
from surround.vqa.driving import TIMES_S, Behaviour, parse_waypoints, state_text
from surround.vqa.files import Ego
from surround.vqa.graph import read_graphs
from surround.vqa.objects import key_objects
from surround.vqa.rules import questions as rule_made
from surround.vqa.tags import find_tags
from tests.rigs import write_rig

SECONDS = np.append(0, TIMES_S)


def test_rule_made_answers_agree_with_the_dataset(questions, long_drive):
    dataset, graphs = NuScenes(long_drive), read_graphs(questions)
    assert [graph.token for graph in graphs] == dataset.tokens[2:6]
    for i, graph in enumerate(graphs, 2):
        assert graph.origin.made_by == "rules" and graph.photos["CAM_BACK"].size == (72, 128)
        key_from_world = dataset.world_from_key(i).inverse()
        path = key_from_world.apply(
            np.array([dataset.ego_position(j) for j in range(i - 1, i + 7)])
        )
        np.testing.assert_allclose(parse_waypoints(graph.nodes[-1].truth), path[2:, :2], atol=0.006)
        assert graph.ego.speed == pytest.approx(-2 * path[0, 0], abs=0.1)
        cameras = {camera.name: camera for camera in dataset.cameras(i)}
        for tag in find_tags(graph.nodes[0].truth):
            pixels, _ = cameras[tag.camera].project(dataset.boxes(i).center)
            assert np.abs(pixels - tag[2:]).max(axis=1).min() < 0.06


def test_the_maker_runs_on_real_tracks(cli, refused, real_scoring, towns, tmp_path):
    cli("questions", real_scoring, "--out", tmp_path / "q.json", "--every", 4)
    graphs = read_graphs(tmp_path / "q.json")
    assert len(graphs) > 12 and all(len(find_tags(g.nodes[0].truth)) == 3 for g in graphs)
    steps = [parse_waypoints(g.nodes[-1].truth)[0, 0] - g.ego.speed / 2 for g in graphs]
    assert np.abs(steps).max() < 0.8
    assert "3 s after it" in refused("questions", towns, "--out", tmp_path / "short.json")


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ((0, 0), ("going straight", "not moving")),
        ((1, 0.3), ("slightly steering to the left", "driving slowly")),
        ((6, -1), ("steering to the right", "driving very fast")),
    ],
)
def test_behaviour_classes(step, words):
    assert Behaviour.of(np.outer(2 * TIMES_S, step)) == words


def track(number, start, speed, heading=0.0, turning=0.0, acceleration=0.0):
    yaws = heading + turning * SECONDS
    steps = (speed + acceleration * SECONDS).clip(0) * np.exp(1j * yaws) / 2
    places = start + np.cumsum(steps) - steps[0]
    return Track(number, SECONDS, np.column_stack([places.real, places.imag, yaws]), np.ones(2))


@pytest.mark.parametrize(
    ("start", "speed", "heading", "turning", "wanted"),
    [
        (12, 5, 0, 0, ["Going ahead.", "Yes.", "Follow it."]),
        (12, 0, 0, 0, ["Stopped.", "Yes.", "Wait for it."]),
        (12 + 5j, 2, -np.pi / 2, 0, ["Going ahead.", "Yes.", "Wait for it."]),
        (12 + 5j, 5, 0, 0.3, ["Turn left.", "No.", "No action is needed."]),
        (-12, 9, 0, -0.3, ["Turn right.", "No.", "No action is needed."]),
        (12 - 5j, -2, 0, 0, ["Back up.", "No.", "No action is needed."]),
    ],
)
def test_what_is_said_of_an_object(long_drive, start, speed, heading, turning, wanted):
    dataset = NuScenes(long_drive)
    (key,) = key_objects(dataset.boxes(3), dataset.cameras(3), 1)
    velocity = speed * np.array([[np.cos(heading), np.sin(heading), 0]])
    key = replace(key, box=replace(key.box, velocity=velocity))
    futures = Futures([track(key.box.track[0], start, speed, heading, turning)], track(-1, 0, 5))
    made = rule_made([key], futures, Ego(5, 0, 0))
    assert wanted == [made["perception"][1].A, made["prediction"][0].A, made["planning"][0].A]


@pytest.mark.parametrize(
    ("speed", "acceleration", "turning", "plan", "state"),
    [
        (0, 0, 0, "Remain stationary.", "going straight, not moving at 0 m/s, at a steady speed"),
        (4, -2, 0, "Brake to a stop.", "with normal speed at 4 m/s, braking hard"),
        (8, -1, -0.1, "Slow down, and turn right.", "slightly steering to the right, driving fast"),
        (2, 1, 0.3, "Accelerate, and turn left.", "left, driving slowly at 2 m/s, accelerating"),
    ],
)
def test_what_is_said_of_the_ego(speed, acceleration, turning, plan, state):
    ego = Ego(speed, acceleration, turning)
    made = rule_made([], Futures([], track(-1, 0, speed, 0, turning, acceleration)), ego)
    assert plan == made["planning"][0].A and state in state_text(ego)


def test_a_video_gives_stills(cli, tmp_path):
    pictures = (Image.new("RGB", (64, 32), (20 * n, 0, 0)) for n in range(12))
    write_video(tmp_path / "a.mp4", pictures, fps=2)
    poses = ["x,y,z,qx,qy,qz,qw", *(f"{2 * n},0,0,0,0,0,1" for n in range(12))]
    boxes = ["frame,class,x,y,z,length,width,height,yaw_deg,track"]
    boxes += [f"{n},car,10,2,1,4.5,2,2,0,a" for n in range(12)]
    for name, lines in (("poses", poses), ("boxes", boxes)):
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    front = dict(images="a.mp4", intrinsics=[24, 24, 32, 16], position=[1.7, 0, 1.5], yaw_deg=0)
    rig = write_rig(dict(cameras={"front": front}, poses="poses.csv", boxes="boxes.csv"), tmp_path)
    cli("questions", rig, "--out", tmp_path / "q.json")
    stills = [graph.photos["front"].read((8, 8)) for graph in read_graphs(tmp_path / "q.json")]
    np.testing.assert_allclose(np.array(stills)[:, 0, 0, 0], [40, 60, 80, 100], atol=4)
