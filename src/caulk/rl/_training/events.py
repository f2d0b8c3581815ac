"""A TensorBoard event file that takes each row in one write.

TensorBoard's own writer has a thread and a lock, on which a signal handler that logs would wait for ever.
"""

from __future__ import annotations

import io
import os
import socket
import time
from importlib import import_module
from pathlib import Path
from typing import Any


class Events:
    def __init__(self, folder: Path) -> None:
        try:
            self._event = import_module("tensorboard.compat.proto.event_pb2").Event
            self._scalar = import_module("tensorboard.plugins.scalar.summary_v2").scalar_pb
            self._record_writer = import_module("tensorboard.summary.writer.record_writer").RecordWriter
        except ModuleNotFoundError:
            raise ModuleNotFoundError("tensorboard=True needs TensorBoard: pip install tensorboard") from None
        now, suffix = time.time(), time.time_ns() % 10**9
        self._path = folder / f"events.out.tfevents.{int(now):010}.{socket.gethostname()}.{os.getpid()}.{suffix}"
        self._append([self._event(wall_time=now, file_version="brain.Event:2")])

    def add(self, step: int, values: dict[str, float]) -> None:
        now, summaries = time.time(), [self._scalar(name, number) for name, number in values.items()]
        self._append([self._event(wall_time=now, step=step, summary=summary) for summary in summaries])

    def _append(self, events: list[Any]) -> None:
        records = io.BytesIO()
        writer = self._record_writer(records)
        for event in events:
            writer.write(event.SerializeToString())
        with open(self._path, "ab") as file:
            file.write(records.getvalue())
