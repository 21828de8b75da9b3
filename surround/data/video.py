"""Frames of video files, in any order, though forward is by far the quickest."""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
from PIL import Image

from surround.files import reading

SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v", ".ts")
LOCAL = {"protocol_whitelist": "file"}
"""A file that is really a playlist could otherwise name URLs."""
SEEK_BEYOND_S = 2.0
TURNED = (
    "it is tagged to be shown turned, which some tools obey and some do not. Save its pixels as "
    "they were calibrated, without the tag"
)


@dataclass(frozen=True)
class VideoFrame:
    """`pts` is its time in the stream's own units. As a string, it is the video's path."""

    path: Path
    pts: int

    def __str__(self) -> str:
        return str(self.path)

    def decode(self, reduced: int) -> tuple[Image.Image, tuple[int, int]]:
        """In RGB at 1 / `reduced` of its size, and the whole width and height."""
        with reading(self.path, "video", av.FFmpegError):
            frame = _player(self.path, self.path.stat().st_mtime_ns, os.getpid()).at(self.pts)
            size = frame.width, frame.height
            width, height = (side // reduced for side in size)
            rgb = frame.reformat(width, height, "rgb24", interpolation="AREA", threads=1)
            return Image.fromarray(rgb.to_ndarray()), size


def list_frames(path: Path) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
    """Each frame's `pts` and its microseconds since the first, and the height and width."""
    with reading(path, "video", av.FFmpegError, StopIteration), _open(path) as video:
        stream = video.streams.video[0]
        packets = (p for p in video.demux(stream) if p.size and not p.is_discard)
        stamps = [packet.pts for packet in packets]
        is_reordered = video.format.name == "avi" and stream.codec_context.has_b_frames
        if not stamps or None in stamps or not stream.time_base or is_reordered:
            raise ValueError("its frames have no sure times; re-encode it as MP4")
        video.seek(0)
        if next(video.decode(stream)).rotation:
            raise ValueError(TURNED)
        pts = np.unique(np.array(stamps))
        times_us = np.rint((pts - pts[0]) * float(stream.time_base * 10**6)).astype(np.int64)
        return pts, times_us, (stream.codec_context.height, stream.codec_context.width)


class _Player:
    def __init__(self, path: Path) -> None:
        self.video, self.lock = _open(path), threading.Lock()
        self.stream = self.video.streams.video[0]
        self.frames: Iterator[av.VideoFrame] = self.video.decode(self.stream)
        self.last: av.VideoFrame | None = None

    def at(self, pts: int) -> av.VideoFrame:
        with self.lock:
            now = self.last.pts if self.last else self.stream.start_time
            ahead_s = (pts - (now or 0)) * (self.stream.time_base or 1)
            if self.last and not ahead_s:
                return self.last
            if 0 <= ahead_s <= SEEK_BEYOND_S and (frame := self._play_to(pts)):
                return frame
            for start in (pts, 0):  # some containers seek to the key frame after
                self.video.seek(start, stream=self.stream)
                self.frames = self.video.decode(self.stream)
                if frame := self._play_to(pts):
                    return frame
            raise ValueError(f"its frame at pts {pts} cannot be decoded")

    def _play_to(self, pts: int) -> av.VideoFrame | None:
        self.last = next((frame for frame in self.frames if (frame.pts or 0) >= pts), None)
        return self.last if self.last and self.last.pts == pts else None


@lru_cache(maxsize=32)
def _player(path: Path, modified: int, process: int) -> _Player:
    """A forked process must not share its parent's place in the file."""
    return _Player(path)


def _open(path: Path) -> av.container.InputContainer:
    """With no threads of its own: a forked worker that frees it would wait for them forever."""
    video = av.open(f"file:{path.absolute()}", options=LOCAL)
    if not video.streams.video:
        raise ValueError("it holds no video stream")
    if (codec := video.streams.video[0].codec_context) is None:
        raise ValueError("its codec is not one that FFmpeg can decode")
    codec.thread_count = 1
    return video
