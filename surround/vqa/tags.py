"""How DriveLM names an object: <c1,CAM_BACK,1088.3,497.5>."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

PATTERN = re.compile(
    r"<\s*(c\d+)\s*,\s*([^<>,]{1,99}?)\s*,\s*(-?\d{1,9}\.?\d*)\s*,\s*(-?\d{1,9}\.?\d*)\s*>"
)


class Tag(NamedTuple):
    """`x` and `y` are the object's centre, in pixels of the camera's full image."""

    name: str
    camera: str
    x: float
    y: float

    def __str__(self) -> str:
        return f"<{self.name},{self.camera},{self.x:.1f},{self.y:.1f}>"


def find_tags(text: str) -> list[Tag]:
    return [_tag(match) for match in PATTERN.finditer(text)]


def snapped(text: str, detected: Sequence[Tag], given: Collection[Tag] = ()) -> str:
    """With each tag that is not `given` moved onto a detection of its own, where one is left.

    That is the nearest in its camera, or else its namesake.
    """
    tags = dict.fromkeys(find_tags(text))
    moves = {tag: tag for tag in tags if tag in given or tag in detected}
    pairs = (
        (tag.camera != each.camera, math.dist(tag[2:], each[2:]), tag, each)
        for tag, each in itertools.product(tags, detected)
        if tag.camera == each.camera or tag.name == each.name
    )
    for *_, tag, each in sorted(pairs):
        if tag not in moves and each not in moves.values():
            moves[tag] = each
    return PATTERN.sub(lambda match: str(moves.get(_tag(match), match[0])), text)


def _tag(match: re.Match) -> Tag:
    return Tag(match[1], match[2], float(match[3]), float(match[4]))
