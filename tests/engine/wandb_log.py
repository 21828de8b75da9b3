"""Reads an offline wandb run back from its transaction log, which is in LevelDB's log format."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7


def records(path):
    content, at, parts = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(content):
        if (left := BLOCK - at % BLOCK) < HEADER:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, at)
        parts, at = parts + content[at + HEADER : at + HEADER + length], at + HEADER + length
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(parts)
            parts = b""


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_runs(folder):
    """Each run's folder, id, config and history rows, oldest first."""
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        found = list(records(path))
        run = next(record.run for record in found if record.HasField("run"))
        history = [as_dict(record.history.item) for record in found if record.HasField("history")]
        yield path.parent, run.run_id, as_dict(run.config.update), history


def table(run_folder, row, key):
    return json.loads((run_folder / "files" / row[f"{key}.path"]).read_text())
