"""From the faces that rays hit to the colours of pixels.

There is no haze, since that would paint depth into the colour.
"""

import math

import numba
import numpy as np

from surround.mesh.moving import Moment
from surround.mesh.rays import Hits
from surround.synthetic.ground import MARKS_PER_METRE
from surround.synthetic.light import Light
from surround.synthetic.shapes import Pattern, Shape

SIDE = 32
LATTICE = np.random.default_rng(0).uniform(-1, 1, (SIDE, SIDE, SIDE)).astype(np.float32)
SHADOW_GAP, SHADOW_STRIDE = 0.02, 4

Color = tuple[float, float, float]
WHITE, PANE = (0.92, 0.92, 0.9), (0.13, 0.17, 0.23)


def shade(
    moment: Moment,
    skin: Shape,
    marks: np.ndarray,
    light: Light,
    origin: np.ndarray,
    rays: np.ndarray,
    hits: Hits,
    pixel_angle: float,
    gain: float,
) -> np.ndarray:
    """[R, 3] uint8 colours. Detail finer than a pixel, which is `pixel_angle` wide, fades out."""
    lit, points = _facing(hits.distance, hits.normal, origin, rays, light.toward, light.sun.any())
    in_sun = np.zeros(len(rays), bool)
    in_sun[lit] = ~_in_shadow(moment, points, light.toward)
    colors, paint = np.empty(rays.shape, np.uint8), (skin.mesh.faces, skin.texture, skin.paint)
    lights = np.stack([light.toward, gain * light.sun, gain * light.ambient, gain * light.sky])
    _color(*hits, rays, in_sun, *paint, marks, LATTICE, lights, pixel_angle, colors)
    return colors


def _in_shadow(moment: Moment, points: np.ndarray, toward: np.ndarray) -> np.ndarray:
    """Neighbours mostly agree, so every few are tried first, and the rest only at an edge."""
    tried = moment.blocks(points[::SHADOW_STRIDE], toward)
    is_dark, is_edge = (
        each.repeat(SHADOW_STRIDE)[: len(points)] for each in (tried, tried != np.roll(tried, -1))
    )
    is_dark[is_edge] = moment.blocks(points[is_edge], toward)
    return is_dark


@numba.njit(cache=True, fastmath={"contract", "arcp"})
def _facing(
    distance: np.ndarray,
    normal: np.ndarray,
    origin: np.ndarray,
    rays: np.ndarray,
    toward: np.ndarray,
    has_sun: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The rays that end on a face turned to the sun, and where to look for it from."""
    rows, points, count = np.empty(len(rays), np.int64), np.empty(rays.shape), 0
    for i in range(len(rays) * has_sun):
        facing = normal[i, 0] * toward[0] + normal[i, 1] * toward[1] + normal[i, 2] * toward[2]
        if distance[i] < math.inf and facing > 0:
            for axis in range(3):
                end = origin[axis] + distance[i] * rays[i, axis]
                points[count, axis] = end + SHADOW_GAP * toward[axis]
            rows[count], count = i, count + 1
    return rows[:count], points[:count]


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _color(
    face: np.ndarray,
    distance: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    normal: np.ndarray,
    rays: np.ndarray,
    in_sun: np.ndarray,
    faces: np.ndarray,
    texture: np.ndarray,
    paint: np.ndarray,
    marks: np.ndarray,
    lattice: np.ndarray,
    lights: np.ndarray,
    pixel_angle: float,
    colors: np.ndarray,
) -> None:
    for i in range(len(face)):
        x, y, z, f = rays[i, 0], rays[i, 1], rays[i, 2], face[i]
        if f < 0:
            color = _sky(x, y, z, (lights[3, 0], lights[3, 1], lights[3, 2]), lattice)
            direct, ambient, glow = 0.0, 0.0, 1.0
        else:
            a, b, c, own = faces[f, 0], faces[f, 1], faces[f, 2], 1 - u[i] - v[i]
            at = (
                own * texture[a, 0] + u[i] * texture[b, 0] + v[i] * texture[c, 0],
                own * texture[a, 1] + u[i] * texture[b, 1] + v[i] * texture[c, 1],
                own * texture[a, 2] + u[i] * texture[b, 2] + v[i] * texture[c, 2],
            )
            nx, ny, nz = normal[i, 0], normal[i, 1], normal[i, 2]
            scale = 1 / math.sqrt(nx * nx + ny * ny + nz * nz)
            slant = max(abs(nx * x + ny * y + nz * z) * scale, 0.25)
            base = (paint[f, 0] * 1.0, paint[f, 1] * 1.0, paint[f, 2] * 1.0)
            pattern = int(paint[f, 3])
            blur, is_level = distance[i] * pixel_angle / slant, abs(nz * scale) > 0.8
            color = _albedo(base, pattern, paint[f, 4], at, is_level, blur, marks, lattice)
            facing = (nx * lights[0, 0] + ny * lights[0, 1] + nz * lights[0, 2]) * scale
            glow = 0.6 * (pattern == Pattern.LAMP)
            direct, ambient = facing * in_sun[i], 0.86 + 0.08 * nz * scale + 0.16 * facing
        for k in range(3):
            brightness = glow + direct * lights[1, k] + ambient * lights[2, k]
            colors[i, k] = min(color[k] * brightness, 1.0) * 255


@numba.njit(fastmath=True, error_model="numpy", inline="always")
def _albedo(
    base: Color,
    pattern: int,
    size: float,
    at: tuple[float, float, float],
    is_level: bool,
    blur: float,
    marks: np.ndarray,
    lattice: np.ndarray,
) -> Color:
    x, y, z, blur = at[0] / size, at[1] / size, at[2] / size, blur / size
    grain, rough = _noise(x, y, z, lattice) * max(1 - blur, 0), 0.1
    if pattern == Pattern.ROUGH:
        rough = 0.35
        if blur < 0.33:
            grain += _noise(3 * x, 3 * y, 3 * z, lattice) * (1 - 3 * blur)
    elif pattern == Pattern.ROAD:
        row, column = int(at[0] * MARKS_PER_METRE), int(at[1] * MARKS_PER_METRE)
        base = _mix(base, WHITE, 0.85 * marks[row, column])
    elif pattern == Pattern.TILES:
        one, other = (x, y) if is_level else (x + y, 2 * z)
        grain -= 3 * (1 - _band(one, 0.88, blur) * _band(other, 0.88, blur))
    elif pattern == Pattern.WINDOWS and not is_level:
        base = _mix(base, PANE, 0.85 * _band(x + y, 0.5, blur) * _band(0.8 * z + 0.9, 0.45, blur))
    elif pattern == Pattern.STRIPES:
        base = _mix(base, WHITE, 0.45 * _band(x + y + (0 if is_level else z), 0.4, blur))
    factor = max(1 + rough * grain, 0)
    return base[0] * factor, base[1] * factor, base[2] * factor


@numba.njit(fastmath=True, error_model="numpy", inline="always")
def _sky(x: float, y: float, z: float, zenith: Color, lattice: np.ndarray) -> Color:
    length = math.sqrt(x * x + y * y + z * z)
    up, spread = max(z / length, 0), 0.6 / (abs(z) + 0.15 * length)
    cloud = max(_noise(x * spread, y * spread, 0.5, lattice), 0)
    pale = 0.25 + 0.75 * max(zenith)
    return _mix(zenith, (pale, pale, pale), min(0.7 * (1 - up) ** 4 + cloud, 1))


@numba.njit(fastmath=True, error_model="numpy")
def _band(at: float, share: float, blur: float) -> float:
    """1 in the middle `share` of each period and 0 outside it, as seen through `blur`."""
    inside = share / 2 - abs(at - math.floor(at) - 0.5)
    sharp = min(max(inside / max(blur, 1e-3) + 0.5, 0), 1)
    return sharp + (share - sharp) * min(2 * blur, 1)


@numba.njit(fastmath=True, inline="always")
def _noise(x: float, y: float, z: float, lattice: np.ndarray) -> float:
    i, j, k, value = math.floor(x), math.floor(y), math.floor(z), 0.0
    for corner in range(8):
        a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
        weight = (1 - abs(x - i - a)) * (1 - abs(y - j - b)) * (1 - abs(z - k - c))
        value += weight * lattice[(i + a) & (SIDE - 1), (j + b) & (SIDE - 1), (k + c) & (SIDE - 1)]
    return value


@numba.njit(fastmath=True)
def _mix(one: Color, other: Color, share: float) -> Color:
    return (
        one[0] + share * (other[0] - one[0]),
        one[1] + share * (other[1] - one[1]),
        one[2] + share * (other[2] - one[2]),
    )
