import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_every_triton_kernel_compiles_for_sm90(tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_kernels.py")
    printed = subprocess.check_output([sys.executable, script], env=environment, text=True)
    sizes = [int(line.split()[1]) for line in printed.splitlines()]
    assert len(sizes) == 28 and min(sizes) > 1000
