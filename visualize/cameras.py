"""Overlays on the camera images: cameras.py ROOT --out frame.png [--predictions DIR]"""

import sys

from surround.cli import main

if __name__ == "__main__":
    main(["view", *sys.argv[1:], "--show", "cameras"])
