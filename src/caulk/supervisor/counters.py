"""The page that a probe shares with the supervisor. It can be read after its process has been killed."""

import ctypes
import json
import mmap
import zlib

_MOST_POSTED = 36  # so many fit
_NUMBERS = (
    *("steps", "vector_steps", "manual_steps", "episodes", "resets", "updates", "driven", "censuses"),
    *("census_nanoseconds", "work_nanoseconds", "allocations", "out_of_descriptors", "import_nanoseconds"),
    *("ledger_wanted", "caps", "census_wanted", "near_limit", "headroom", "headroom_share", "resident_then"),
    *("rests", "stands_in", "is_compiling"),
)


class Counters(ctypes.Structure):
    """The memory that a probe shares with its supervisor: `struct counters` in the C."""

    _fields_ = [
        *((name, ctypes.c_int64) for name in _NUMBERS),
        ("ledger", ctypes.c_char * 2048),
    ]

    @classmethod
    def share(cls, fd: int) -> "Counters":
        return cls.from_buffer(mmap.mmap(fd, ctypes.sizeof(cls)))

    def frozen(self) -> "Counters":
        return Counters.from_buffer_copy(self)

    def allow(self, headroom: int, share: float, resident: int) -> None:
        """Tells the probe its share of the headroom.

        The probe takes its growth beyond `resident` off the headroom, unless that is 0.
        """
        self.resident_then, self.headroom_share = resident, int(1e6 * share)
        self.headroom = max(headroom, 1)  # last, since 0 tells the probe to wait

    def post(self, numbers: dict[str, float]) -> None:
        """Gives the probe numbers for `caulk.metrics`. A checksum tells it a text that was read while it was being
        written.
        """
        text = json.dumps({name: round(number, 6) for name, number in list(numbers.items())[:_MOST_POSTED]}).encode()
        self.ledger = b"%08x%s" % (zlib.crc32(text), text)

    @property
    def own_steps(self) -> int:
        return int(self.manual_steps or self.steps)
