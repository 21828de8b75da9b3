"""What the ego does next: as a behaviour and as waypoints, in numbers and in words."""

import re
from bisect import bisect
from typing import NamedTuple, Self

import numpy as np

from surround.vqa.files import Ego

TIMES_S = np.arange(1, 7) / 2
BEHAVIOUR_QUESTION = "Predict the behavior of the ego vehicle."
MOTION_QUESTION = "Predict the waypoints of the ego vehicle."
STEERINGS = (
    "steering to the right", "slightly steering to the right", "going straight",
    "slightly steering to the left", "steering to the left",
)  # fmt: skip
SPEEDS = (
    "not moving", "driving slowly", "driving with normal speed", "driving fast", "driving very fast"
)  # fmt: skip
STEERING_EDGES, SPEED_EDGES = (-4, -1, 1, 4), (0.3, 3, 6.5, 10)
"""Metres to the left at the last waypoint, and the mean m/s on the way there."""
PACES = ("braking hard", "braking", "at a steady speed", "accelerating")
PACE_EDGES, TURNING_EDGES = (-1.5, -0.3, 0.3), (-0.2, -0.04, 0.04, 0.2)
"""In m/s², and in rad/s to the left."""
NUMBER = r"\s*([-+]?\d{1,6}(?:\.\d*)?)\s*"


class Behaviour(NamedTuple):
    steering: str
    speed: str

    @classmethod
    def of(cls, waypoints: np.ndarray) -> Self:
        metres = np.linalg.norm(np.diff(waypoints, axis=0, prepend=0), axis=1).sum()
        speed = SPEEDS[bisect(SPEED_EDGES, metres / TIMES_S[-1])]
        return cls(STEERINGS[bisect(STEERING_EDGES, waypoints[-1, 1])], speed)

    @classmethod
    def parse(cls, answer: str, question: str = "") -> Self | None:
        """From words that name one steering and one speed, or from the letter of an option."""
        words = " ".join(in_words(answer, question).lower().split())
        found = [set(re.findall("|".join(names), words)) for names in (STEERINGS, SPEEDS)]
        return cls(*map(set.pop, found)) if all(len(names) == 1 for names in found) else None

    def __str__(self) -> str:
        return f"The ego vehicle is {self.steering}. The ego vehicle is {self.speed}."


BEHAVIOURS = [
    Behaviour(steering, speed)
    for steering in STEERINGS
    for speed in SPEEDS
    if speed != "not moving" or steering == "going straight"
]


def state_text(ego: Ego) -> str:
    """In a behaviour's words, which a small model reads far better than decimals."""
    steering = STEERINGS[bisect(TURNING_EDGES, ego.yaw_rate)]
    speed = SPEEDS[bisect(SPEED_EDGES, abs(ego.speed))]
    pace = PACES[bisect(PACE_EDGES, ego.acceleration * (-1 if ego.speed < 0 else 1))]
    return f"The ego is {steering}, {speed} at {ego.speed:z.0f} m/s, {pace}.\n"


def options_of(question: str) -> dict[str, str]:
    """By letter, if it is a multiple choice."""
    _, *parts = re.split(r"(?:^|\s)([A-H])\.\s", question.partition("following options:")[2])
    options = dict(zip(parts[::2], parts[1::2], strict=True))
    return options if len(options) > 1 else {}


def without_options(question: str) -> str:
    if not options_of(question):
        return question
    return re.split("Please select the correct|following options:", question)[0].strip()


def in_words(answer: str, question: str) -> str:
    return options_of(question).get(answer.strip(), answer)


def waypoints_text(waypoints: np.ndarray) -> str:
    return f"[{', '.join(f'({x:z.2f}, {y:z.2f})' for x, y in waypoints)}]"


def parse_waypoints(answer: str) -> np.ndarray | None:
    """[6, 2] metres ahead and to the left, at `TIMES_S`."""
    pairs = re.findall(rf"[(\[]{NUMBER},{NUMBER}[)\]]", answer)
    return np.array(pairs, float) if len(pairs) == len(TIMES_S) else None
