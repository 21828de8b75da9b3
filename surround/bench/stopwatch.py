"""Runs a command, and prints its milliseconds and the peak megabytes of its largest process.

It is a small process of its own, because a command inherits the peak of whatever starts it.
"""

import resource
import subprocess
import sys
import time

from surround.memory import peak_memory_mb

if __name__ == "__main__":
    began = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    print(1e3 * (time.perf_counter() - began), peak_memory_mb(resource.RUSAGE_CHILDREN))
    sys.exit(status)
