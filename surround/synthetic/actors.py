"""Vehicles and people, each drawn anew in size and colour. They face along x, on z = 0."""

import itertools

from numpy.random import Generator

from surround.synthetic.shapes import Paint, Pattern, Shape, Solid, ball, block, rod

TYRE, GLASS = Paint(0.07, 0.07, 0.08), Paint(0.1, 0.14, 0.19)
HEAD_LAMP, TAIL_LAMP = Paint(1, 0.97, 0.8, Pattern.LAMP), Paint(0.9, 0.08, 0.05, Pattern.LAMP)

Parts = list[tuple[Solid, Paint]]


def car(rng: Generator) -> Shape:
    half, width, height = rng.uniform((1.95, 1.7, 1.4), (2.45, 2.0, 1.9))
    paint, waist = Paint.draw(rng), 0.58 * height
    cabin = -half + rng.choice([0.05, 0.6]), half - rng.uniform(0.9, 1.2)
    roof = cabin[0] + 0.35, cabin[1] - 0.65
    parts = [
        (block((-half, half), width, (0.25, waist), (0.03, 0.1, 0.03)), paint),
        (block(cabin, width - 0.08, (waist, height - 0.06), (0.35, 0.65, 0.15)), GLASS),
        (block(roof, width - 0.38, (height - 0.06, height)), paint),
    ]
    return Shape.of("car", parts + _running_gear(half, width, 0.33, waist - 0.15))


def truck(rng: Generator) -> Shape:
    half, width, height = rng.uniform((2.8, 2.1, 2.6), (4.0, 2.5, 3.5))
    paint, top = Paint.draw(rng), rng.uniform(2.1, 2.5)
    parts = [
        (block((half - 1.7, half), width - 0.1, (0.4, 1.4)), paint),
        (block((half - 1.7, half), width - 0.1, (1.4, top - 0.2), (0, 0.25, 0.05)), GLASS),
        (block((half - 1.7, half - 0.25), width - 0.2, (top - 0.2, top)), paint),
        (block((-half, half - 1.7), width - 0.5, (0.45, 0.9)), TYRE),
        (block((-half, half - 1.85), width, (0.9, height)), Paint.draw(rng)),
    ]
    return Shape.of("truck", parts + _running_gear(half, width, 0.45, 0.8))


def bus(rng: Generator) -> Shape:
    half, width, height = rng.uniform((4.4, 2.4, 2.9), (5.6, 2.55, 3.4))
    paint = Paint.draw(rng)
    parts = [
        (block((-half, half), width, (0.35, 1.35)), paint),
        (block((-half + 0.7, half), width - 0.04, (1.35, height - 0.55), (0, 0.15, 0)), GLASS),
        (block((-half, -half + 0.7), width, (1.35, height - 0.55)), paint),
        (block((-half, half - 0.15), width, (height - 0.55, height), (0.1, 0.1, 0.1)), paint),
    ]
    return Shape.of("bus", parts + _running_gear(half, width, 0.48, 0.8))


def trailer(rng: Generator) -> Shape:
    half, width, height = rng.uniform((3.0, 2.2, 2.7), (5.0, 2.5, 3.7))
    ribbed = Paint.draw(rng, Pattern.STRIPES, (0.7, 1.1))
    parts = [(block((-half, half), width, (1.15, height)), ribbed)]
    parts += [(block((half - 1.5, half - 1.3), width - 0.6, (0, 1.15)), TYRE)]
    return Shape.of("trailer", parts + [_axle(-half + x, width, 0.52) for x in (0.9, 2.1)])


def construction_vehicle(rng: Generator) -> Shape:
    """A digger on tracks."""
    half, width, reach = rng.uniform((1.4, 2.0, 1.8), (1.9, 2.4, 3.0))
    paint = Paint.draw(rng, hue=(-0.1, 0.45), saturation=(0.3, 0.95), value=(0.5, 0.95))
    elbow, tip = (half + reach / 3, 0, rng.uniform(2.9, 3.6)), half + reach
    parts = [
        (block((-half, half), width, (0, 0.75), (0.2, 0.2, 0)), TYRE),
        (block((-half, half - 0.5), width - 0.2, (0.75, 1.7)), paint),
        (block((-0.5, half - 0.6), width - 0.9, (1.7, 2.7), (0, 0.2, 0.05)), GLASS),
        (rod((half - 0.7, 0, 1.3), elbow, 0.3), paint),
        (rod(elbow, (tip - 0.2, 0, 0.7), 0.22), paint),
        (block((tip - 0.8, tip), 1.0, (0, 0.75), (0.3, 0, 0)), TYRE),
    ]
    return Shape.of("construction_vehicle", parts)


def motorcycle(rng: Generator, ridden: bool = True) -> Shape:
    half, paint = rng.uniform(0.95, 1.15), Paint.draw(rng)
    parts = [_axle(side * (half - 0.32), 0.18, 0.32) for side in (-1, 1)]
    parts += [
        (block((-half + 0.1, half - 0.35), 0.55, (0.3, 0.9), (0, 0.1, 0.08)), paint),
        (block((half - 0.65, half - 0.2), 0.7, (0.65, 1.15), (0, 0.25, 0)), paint),
        (block((half - 0.3, half - 0.17), 0.25, (0.75, 0.95)), HEAD_LAMP),
        (block((-half + 0.05, -half + 0.15), 0.3, (0.7, 0.88)), TAIL_LAMP),
    ]
    return Shape.of("motorcycle", parts + (_figure(rng, 0.7, 0.3, 0.25) if ridden else []))


def bicycle(rng: Generator, ridden: bool = True) -> Shape:
    hub, paint = rng.uniform(0.5, 0.58), Paint.draw(rng)
    joints = [(-hub, 0, 0.35), (-0.2, 0, 0.9), (0, 0, 0.35), (0.4, 0, 0.95), (hub, 0, 0.35)]
    parts = [_axle(side * hub, 0.05, 0.35) for side in (-1, 1)]
    parts += [(rod(a, b, 0.045, 3), paint) for a, b in itertools.pairwise(joints)]
    parts += [(rod((0.4, -0.28, 1.0), (0.4, 0.28, 1.0), 0.03, 3), paint)]
    return Shape.of("bicycle", parts + (_figure(rng, 0.95, 0.3, 0.2) if ridden else []))


def pedestrian(rng: Generator, stride: float = 0.28) -> Shape:
    return Shape.of("pedestrian", _figure(rng, rng.uniform(0.75, 0.98), 0, 0, stride))


def _figure(rng: Generator, hip: float, foot: float, lean: float, stride: float = 0.1) -> Parts:
    """A person whose hips and feet are at these heights."""
    shirt, trousers, neck = Paint.draw(rng), Paint.draw(rng, value=(0.1, 0.7)), hip + 0.62
    skin = Paint.draw(rng, hue=(0.04, 0.1), saturation=(0.25, 0.6), value=(0.3, 0.95))
    parts = [
        (block((-0.14 - lean, 0.14 - lean), 0.46, (hip, neck), (lean, -lean, 0)), shirt),
        (ball((0.02, 0, neck + 0.13), (0.13, 0.12, 0.15)), skin),
    ]
    for side in (-1, 1):
        leg = (-lean, 0.13 * side, hip), (stride * side, 0.15 * side, foot + 0.03)
        arm = (0, 0.28 * side, neck - 0.05), (1.6 * lean - stride * side, 0.3 * side, hip)
        parts += [(rod(*leg, (0.12, 0.08)), trousers), (rod(*arm, 0.06, 3), shirt)]
    return parts


def _running_gear(half: float, width: float, radius: float, lamp_height: float) -> Parts:
    lamps = lamp_height - 0.1, lamp_height + 0.1
    return [
        *(_axle(side * 0.62 * half, width + 0.02, radius) for side in (-1, 1)),
        (block((half - 0.2, half + 0.01), width - 0.2, lamps), HEAD_LAMP),
        (block((-half - 0.02, -half + 0.2), width - 0.2, lamps), TAIL_LAMP),
    ]


def _axle(x: float, width: float, radius: float) -> tuple[Solid, Paint]:
    """A pair of wheels, as one drum."""
    return rod((x, -width / 2, radius), (x, width / 2, radius), radius, 8), TYRE
