from types import SimpleNamespace

import torch

from surround.data.nuscenes import NuScenes
from surround.geometry import Pose
from surround.perception.heads.motion import Matcher
from surround.perception.predictor import Predictor
from surround.perception.temporal import History


def crowd(count=32, objects=5):
    """Sightings now and before of objects that drive along x at speeds that their look hides."""
    now = torch.zeros(count, objects, 9)
    now[..., 0], now[..., 1] = 20 * torch.rand(count, objects), 6 * torch.arange(objects)
    now[..., 4], now[..., 6] = 1, 0.6
    velocity = torch.nn.functional.pad(8 * torch.rand(count, objects, 1), (0, 1))
    earlier = now.clone()
    earlier[..., 8] = torch.tensor([0.25, 0.5, 1])[torch.randint(3, (count, 1))]
    earlier[..., :2] -= velocity * earlier[..., 8:]
    return now[:, 0], earlier.flip(1), now, velocity[:, 0]


def test_the_matcher_learns_velocity_from_displacement():
    matcher = Matcher(tasks=1)
    optimizer = torch.optim.Adam(matcher.parameters(), 1e-2)
    for _ in range(200):
        *sightings, velocity = crowd()
        chance, options = matcher(*sightings)
        error = (chance * (options - velocity[:, None]).abs().sum(2)).sum(1).mean()
        optimizer.zero_grad()
        error.backward()
        optimizer.step()
    assert error < 0.2, "the best constant guess is off by 2"


def test_without_an_earlier_frame_the_regressed_velocity_stands():
    now, earlier, others, _ = crowd()
    now[:, 2:4] = torch.randn(len(now), 2)
    chance, options = Matcher(tasks=1)(now, torch.zeros_like(earlier), others)
    torch.testing.assert_close((chance[..., None] * options).sum(1), now[:, 2:4])


def test_remembered_objects_follow_the_ego_and_are_dropped_at_a_restart():
    before, now = Pose.from_yaw(0, (100, 50, 0)), Pose.from_yaw(torch.pi / 2, (104, 50, 0))
    poses = [torch.tensor(pose.matrix).expand(2, 4, 4) for pose in (before, now)]
    objects = torch.tensor([10.0, 1, 3, 0, 1, 0, 0.7, 2, 0]).expand(2, 1, 9)
    history = History(torch.zeros(2, 1, 1, 1, 1), poses[0][:, None], objects, torch.tensor([7, 7]))
    views = SimpleNamespace(world_from_key=poses[1], time_s=torch.tensor([7.25, 99]))
    kept, dropped = history.objects_in(views, torch.tensor([False, True]))
    torch.testing.assert_close(kept[0], torch.tensor([1, -6, 0, -3, 0, -1, 0.7, 2, 0.25]))
    assert not dropped.any()


def test_the_predictor_follows_objects_from_frame_to_frame(weights, towns):
    predictor, frames = Predictor.load(weights), list(NuScenes(towns, split="val"))[:2]
    followed = [predictor(frame).boxes for frame in frames]
    predictor.model.detector.matcher = None
    del predictor.model.heads["forecast"]
    predictor.reset()
    first, second = (predictor(frame).boxes for frame in frames)
    assert abs(followed[0].velocity - first.velocity).max() < 1e-5
    assert abs(followed[1].velocity - second.velocity).max() > 0.01
    assert (followed[1].center == second.center).all()
