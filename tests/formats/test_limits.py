"""Input far beyond real use is refused, in a process that may have 4 GB."""

import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np

CAPPED = """
import contextlib, io, json, resource, sys
from surround.cli import main
resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9,) * 2)
for command in json.load(sys.stdin):
    with contextlib.redirect_stderr(said := io.StringIO()), contextlib.suppress(SystemExit):
        main(command.split())
    print(json.dumps(said.getvalue().partition("surround: error: ")[2]))
"""


def huge_png(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99)))


def test_limits_refuse_before_memory_runs_out(stored):
    about = dict(descr="u1", fortran_order=False, shape=(4000, 4000, 4000))
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), about)
    with zipfile.ZipFile("vast.npz", "w") as archive:
        archive.writestr("semantics.npy", header.getvalue())
    Path("deep.json").write_text('{"results": {"a": ' + "[" * 10**6)
    Path("deep.yaml").write_text("cameras: " + "[" * 10**5)
    Path("laughs.yaml").write_text(
        "cameras:\n  a0: &a0 [0, 0]\n"
        + "".join(
            f"  a{n + 1}: &a{n + 1} {{<<: [{', '.join([f'*a{n}'] * 9)}]}}\n" for n in range(30)
        ).replace("[0, 0]", "{k: 0}", 1)
    )
    Path("data/samples/CAM_FRONT/frame-0.jpg").write_bytes(huge_png(60_000))
    with Path("car/scans/0.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, about | dict(descr="f4", shape=(10**9, 3)))
        file.truncate(12 * 10**9 + 128)
    with Path("vast.json").open("wb") as file:
        file.truncate(10**10)
    train = "train run/config_used.py --work-dir new --cfg-options"
    causes = {
        "mesh vast.npz --out a.glb": "vast.npz",
        "mesh run/last.ckpt --data data --resolution 0.0001 --out a.glb": "resolution",
        "eval det deep.json --data data": "deep.json",
        "eval det vast.json --data data": "vast.json",
        "eval vqa deep.json --questions questions.json": "deep.json",
        "check deep.yaml": "deep.yaml",
        "check laughs.yaml": "laughs.yaml",
        "predict run/model.safetensors data --out new": "frame-0.jpg",
        "labels car/rig.yaml --out new --workers 0": "0.npy",
        "labels car/rig.yaml --out new --voxel-size 0.001": "voxels",
        "synth new --image-size 60000 60000": "pixels",
        f"{train} grid.x=[0,1e6,0.1]": "voxels",
        f"{train} image_size=[65536,65536]": "image_size",
        f"{train} model.neck.channels=1000000": "model.neck",
    }
    done = subprocess.run(
        [sys.executable, "-c", CAPPED],
        input=json.dumps(list(causes)),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    for (command, cause), line in zip(causes.items(), done.stdout.splitlines(), strict=True):
        assert cause in line, command
