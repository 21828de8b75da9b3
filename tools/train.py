#!/usr/bin/env python
"""The same as `surround train`."""

import sys

from surround.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
