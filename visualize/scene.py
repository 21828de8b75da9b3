"""A frame, a grid file or a mesh in 3D: scene.py INPUT --out scene.png (or .html)"""

import sys

from surround.cli import main

if __name__ == "__main__":
    main(["view", *sys.argv[1:], "--show", "3d"])
