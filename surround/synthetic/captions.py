"""Words for a town's light and for what its traffic is about to do, made by rule."""

import numpy as np

from surround.classes import OCCUPANCY_CLASSES
from surround.geometry import Tracks
from surround.geometry.pose import yaw_from_rotation
from surround.synthetic.town import STANDING_STILL, Town

HORIZON_US = 3_000_000
TURN, CURVE = np.radians(30), np.radians(8)
SPEED_CHANGE = 2.0
"""In m/s over the horizon."""
NEAR, MOST = 25.0, 3
SECTORS = ("ahead", "on the left", "behind", "on the right")


def caption(town: Town, time_us: int) -> dict[str, str]:
    """`light`, what the `ego` does in the next three seconds, and what the nearest `others` do."""
    movers = town.movers(time_us).transformed(town.world_from_ego(time_us).inverse())
    actions = manoeuvres(town.scene.tracks, time_us)
    parks = town.has_parked(time_us + HORIZON_US) & ~town.has_parked(time_us)
    distance = np.linalg.norm(movers.center, axis=1)
    nearest = [i for i in distance.argsort() if distance[i] < NEAR and not town.agents[i].is_walker]
    others = []
    for i in nearest[:MOST]:
        sector = round(np.arctan2(*movers.center[i, 1::-1]) / (np.pi / 2)) % 4
        action = "parks" if parks[i] else actions[i]
        others.append(f"A {OCCUPANCY_CLASSES[movers.label[i]]} {SECTORS[sector]} {action}.")
    return {
        "light": f"{town.light.name}.",
        "ego": f"The ego car {manoeuvres(town.ego, time_us)[0]}.",
        "others": " ".join(others) or "No traffic is near.",
    }


def describe(town: Town, times_us: list[int]) -> str:
    """The whole drive: its light, and the ego's manoeuvres in order."""
    actions = [manoeuvres(town.ego, time_us)[0] for time_us in times_us]
    changes = [now for before, now in zip(["", *actions], actions, strict=False) if now != before]
    return f"{town.light.name}. The ego car {', then '.join(changes)}."


def manoeuvres(tracks: Tracks, time_us: int) -> list[str]:
    times = time_us, time_us + HORIZON_US
    now, later = (tracks.at(time)[:, :3, :3] for time in times)
    change = now.mT @ later
    speeds = (np.linalg.norm(tracks.velocity(time), axis=1) for time in times)
    return list(map(_manoeuvre, yaw_from_rotation(change), *speeds))


def _manoeuvre(turn: float, speed: float, later_speed: float) -> str:
    side = "left" if turn > 0 else "right"
    if abs(turn) > TURN:
        return f"turns {side}"
    if later_speed < STANDING_STILL:
        return "stands still" if speed < STANDING_STILL else "brakes to a stop"
    if speed < STANDING_STILL:
        return "moves off"
    if abs(later_speed - speed) > SPEED_CHANGE:
        return "speeds up" if later_speed > speed else "brakes"
    return f"bears {side}" if abs(turn) > CURVE else "goes straight"
