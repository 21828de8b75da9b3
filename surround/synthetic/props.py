"""What stands beside the road. Each faces along x, on z = 0."""

from numpy.random import Generator

from surround.synthetic.shapes import Paint, Pattern, Shape, ball, block, rod

FOOTING = -1.5
"""Walls go this far into the ground, so that a slope opens no gap under them."""


def building(rng: Generator, length: float, depth: float) -> Shape:
    x = -length / 2, length / 2
    height = float(rng.choice([rng.uniform(3, 7), rng.uniform(7, 20)]))
    facade = Paint.draw(rng, Pattern.WINDOWS, (1.6, 3.4), saturation=(0, 0.6), value=(0.35, 0.95))
    parts = [(block(x, depth, (FOOTING, height)), facade)]
    if height < 7:
        ridge = block(x, depth + 0.6, (height, height + depth / 4), (0, 0, depth / 2))
        parts.append((ridge, Paint.draw(rng, Pattern.TILES, value=(0.2, 0.6))))
    return Shape.of("manmade", parts)


def wall(rng: Generator, length: float) -> Shape:
    solid = block((-length / 2, length / 2), 0.3, (FOOTING, rng.uniform(1, 2.4)))
    return Shape.of("manmade", [(solid, Paint.draw(rng, Pattern.TILES, saturation=(0, 0.6)))])


def pole(rng: Generator) -> Shape:
    """A street lamp or a sign."""
    paint, is_lamp = Paint.draw(rng, saturation=(0, 0.4)), rng.random() < 0.6
    height = rng.uniform(5, 8) if is_lamp else rng.uniform(2.6, 3.4)
    parts = [(rod((0, 0, -0.2), (0, 0, height), rng.uniform(0.08, 0.15), 6), paint)]
    if is_lamp:
        lamp = block((-0.25, 0.25), 1.2, (height, height + 0.2))
        return Shape.of("manmade", [*parts, (lamp, Paint(0.95, 0.93, 0.8, Pattern.LAMP))])
    sign = block((-0.16, 0.16), 0.7, (height - 0.6, height + 0.1))
    return Shape.of("manmade", [*parts, (sign, Paint.draw(rng, saturation=(0.4, 1)))])


def tree(rng: Generator) -> Shape:
    fork, radius, tall = rng.uniform((2.1, 1.2, 1.3), (3.2, 2.4, 2.8))
    bark = Paint.draw(rng, Pattern.ROUGH, (0.2, 0.4), (0.03, 0.15), (0.1, 0.5), (0.2, 0.6))
    trunk = rod((0, 0, -0.2), (0, 0, fork + tall), (radius / 8, radius / 12), 6)
    crown = ball((0, 0, fork + tall), (radius, radius, tall), rng)
    return Shape.of("vegetation", [(trunk, bark), (crown, _leaves(rng))])


def bush(rng: Generator) -> Shape:
    radii = rng.uniform((0.8, 0.6, 0.6), (2.5, 1.1, 1.3))
    return Shape.of("vegetation", [(ball((0, 0, radii[2] / 2), radii, rng), _leaves(rng))])


def barrier(rng: Generator) -> Shape:
    """As in nuScenes, its long side runs along y."""
    half, length, height = rng.uniform((0.22, 1.8, 0.85), (0.32, 2.3, 1.1))
    solid = block((-half, half), length, (0, height), (half - 0.1, half - 0.1, 0))
    return Shape.of("barrier", [(solid, Paint.draw(rng, Pattern.STRIPES, (0.5, 0.9)))])


def traffic_cone(rng: Generator) -> Shape:
    radius, height = rng.uniform((0.2, 0.7), (0.28, 1.05))
    paint = Paint.draw(rng, Pattern.STRIPES, (0.4, 0.6), (-0.05, 0.25), (0.6, 1), (0.7, 1))
    return Shape.of("traffic_cone", [(rod((0, 0, 0), (0, 0, height), (radius, 0.04), 6), paint)])


def clutter(rng: Generator) -> Shape:
    """A bin or a skip, which nuScenes has no class for."""
    paint, (half, width, height) = Paint.draw(rng), rng.uniform((0.35, 0.7, 0.9), (0.9, 1.0, 1.3))
    body = block((0.08 - half, half - 0.08), width - 0.16, (0, height), (-0.08, -0.08, -0.08))
    lid = block((-half, half), width, (height, height + 0.15), (0.1, 0.1, 0.1))
    return Shape.of("others", [(body, paint), (lid, Paint.draw(rng, value=(0.1, 0.4)))])


def _leaves(rng: Generator) -> Paint:
    return Paint.draw(rng, Pattern.ROUGH, (0.3, 0.8), (0.0, 0.42), (0.25, 0.8), (0.3, 0.75))
