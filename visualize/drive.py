"""A video of a drive: drive.py ROOT --out drive.mp4 [--scene NAME] [--predictions DIR]"""

import sys

from surround.cli import main

if __name__ == "__main__":
    main(["view", *sys.argv[1:], "--show", "cameras", "3d"])
