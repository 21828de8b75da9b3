"""Generate a dataset of drives through synthetic towns, with exact labels."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from surround.cli import options

RIGS = {"nuscenes": "like_nuscenes", "fisheye": "four_fisheyes"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("out", type=Path, help="a new or empty folder")
    parser.add_argument("--scenes", type=int, default=10, help="each is a town of its own")
    parser.add_argument("--frames", type=int, default=40, help="of each scene, two a second")
    parser.add_argument("--seed", type=options.count, default=0)
    parser.add_argument("--val-scenes", type=int, help="how many to hold out (default: a fifth)")
    parser.add_argument(
        "--image-size",
        type=options.positive,
        nargs=2,
        default=(225, 400),
        metavar=("HEIGHT", "WIDTH"),
    )
    parser.add_argument("--rig", choices=RIGS, default="nuscenes", help="six cameras, or four")
    options.add_grid(parser)
    parser.add_argument("--sweeps", type=int, default=0, help="scans between each two frames")
    options.add_workers(parser)


def run(arguments: Namespace) -> None:
    from surround.geometry import Rig
    from surround.synthetic.dataset import Towns

    rig = getattr(Rig, RIGS[arguments.rig])(*arguments.image_size)
    counts = arguments.scenes, arguments.frames, arguments.seed, arguments.val_scenes
    towns = Towns(*counts, rig, options.grid(arguments), sweeps=arguments.sweeps)
    towns.write(arguments.out, options.workers(arguments))
    print(
        f"Wrote {towns.scenes - towns.held_out} training and {towns.held_out} validation scenes of "
        f"{towns.frames} frames to {arguments.out}"
    )
