"""A drive, a grid file or a mesh in a desktop window: window.py INPUT"""

import sys

from surround.cli import main

if __name__ == "__main__":
    main(["view", *sys.argv[1:], "--window"])
