"""Slices of a predicted SDF: sdf_slices.py DIR/occupancy/TOKEN.npz --out slices.png"""

import sys

from surround.cli import main

if __name__ == "__main__":
    main(["view", *sys.argv[1:], "--show", "sdf"])
