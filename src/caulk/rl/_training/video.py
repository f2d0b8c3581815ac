"""Writes an MP4 frame by frame."""

from __future__ import annotations

import contextlib
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from caulk.rl._training.acting import on_host

# In fragments and with no index at the end, since an index grows with each frame. A killed run's video plays too.
_CONTAINER = {"movflags": "frag_keyframe+empty_moov+skip_trailer"}
_CODEC = {"preset": "veryfast", "tune": "zerolatency", "threads": "1"}  # which holds no frames back
_CHANNELS = 3  # red, green and blue


def encoder() -> Any:
    try:
        return import_module("av")
    except ModuleNotFoundError:
        raise ModuleNotFoundError("Video needs PyAV, which is not installed: pip install av", name="av") from None


class Video(contextlib.AbstractContextManager["Video"]):
    def __init__(self, path: Path, fps: float) -> None:
        self._av, self._fps = encoder(), Fraction(fps).limit_denominator(1001)
        self._container = self._av.open(str(path.absolute()), "w", format="mp4", options=_CONTAINER)
        self._stream: Any = None

    def add(self, frame: Any) -> None:
        pixels = on_host(frame)
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (_CHANNELS,):
            raise ValueError(f"render() gave {pixels.dtype} {pixels.shape}, and a video needs uint8 (height, width, 3)")
        if self._stream is None:
            stream = self._stream = self._container.add_stream("libx264", rate=self._fps, options=_CODEC)
            stream.height, stream.width = (length + length % 2 for length in pixels.shape[:2])  # H.264 needs even sizes
            stream.pix_fmt = "yuv420p"
        picture = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
        self._container.mux(self._stream.encode(picture))

    def __exit__(self, *error: object) -> None:
        try:
            if self._stream is not None:
                self._container.mux(self._stream.encode())
        finally:
            self._container.close()
            self._stream = self._container = None
