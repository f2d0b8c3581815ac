"""caulk run --tensorboard."""

import contextlib
import itertools
import time
from collections.abc import Callable
from pathlib import Path

from caulk.errors import UsageError
from caulk.text import printable

_AXES = ("steps", "updates", "seconds")
_PATIENCE = 600.0  # seconds with no env step, after which the curves go by another measure


class TensorBoardCurves:
    """Writes numbers to an event file for TensorBoard.

    It makes a run of its own in the folder, since TensorBoard may follow only the newest event file of a run.
    """

    def __init__(self, folder: Path, part: str, say: Callable[[str], None]) -> None:
        try:
            from tensorboard.compat.proto.event_pb2 import Event
            from tensorboard.summary.writer.record_writer import RecordWriter
        except ImportError as error:
            raise UsageError(f"--tensorboard needs TensorBoard ({error}): pip install tensorboard") from error
        except Exception as error:  # as from a release that is too old for the NumPy or protobuf beside it
            why = f"{type(error).__name__}: {error}".partition("\n")[0]
            raise UsageError(
                f"--tensorboard needs a TensorBoard that works ({why:.120}): pip install --upgrade tensorboard"
            ) from error
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for number in itertools.count(1):
                with contextlib.suppress(FileExistsError):
                    (run := folder / "_".join(("caulk", *part.split(), str(number)))).mkdir()
                    break
            self._path = run / f"events.out.tfevents.{int(time.time())}.caulk"
            self._file = open(self._path, "wb", buffering=0)
        except OSError as error:
            reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise UsageError(f"cannot write in {str(folder)!r} ({reason}): choose another --tensorboard") from error
        self._event, self._writer, self._say = Event, RecordWriter(self._file), say
        self._waiting: list[tuple[dict[str, float], tuple[int, int, int], float]] = []
        self._axis: int | None = None

    def add(self, numbers: dict[str, float], steps: int, updates: int, seconds: float) -> None:
        if numbers:
            self._waiting.append((numbers, (steps, updates, round(seconds)), time.time()))
        if self._axis is not None or steps or seconds >= _PATIENCE:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting or self._file.closed:
            return
        events = []
        if self._axis is None:
            self._axis = next((axis for axis in (0, 1) if waiting[-1][1][axis]), 2)
            events.append(self._event(wall_time=waiting[0][2], file_version="brain.Event:2"))
            if self._axis:
                self._say(f"caulk: no env steps were seen, so TensorBoard's step is in {_AXES[self._axis]}.\n")
        for numbers, moment, clock in waiting:
            values = [{"tag": name, "simple_value": number} for name, number in numbers.items()]
            events.append(self._event(wall_time=clock, step=moment[self._axis], summary={"value": values}))
        try:
            for event in events:
                self._writer.write(event.SerializeToString())
        except OSError as error:
            self._file.close()
            self._say(printable(f"caulk: TensorBoard's curves stop here ({error.strerror}). The run goes on.") + "\n")

    def close(self) -> None:
        self.flush()
        self._file.close()
        if self._axis is None:  # the program never ran
            with contextlib.suppress(OSError):
                self._path.unlink()
                self._path.parent.rmdir()
