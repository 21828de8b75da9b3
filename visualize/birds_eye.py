"""A frame from straight above: birds_eye.py ROOT --out frame.png [--predictions DIR]"""

import sys

from surround.cli import main

if __name__ == "__main__":
    main(["view", *sys.argv[1:], "--show", "bev"])
