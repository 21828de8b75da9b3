#!/usr/bin/env python
"""The same as `surround test`."""

import sys

from surround.cli import main

if __name__ == "__main__":
    main(["test", *sys.argv[1:]])
