"""The driver's figures, through NVML, which makes no CUDA context. With no driver there are none.

Any call may fail, and not only with an NVMLError: a driver older than nvidia-ml-py gives an error of another class.
"""

import contextlib
import time
from typing import Any

_FIRST_LOOK = 1.0  # seconds: loading NVML can take a large part of one
_SHORTEST_GAP = 1.0
_COST_SHARE = 100


class Gpus:
    def __init__(self) -> None:
        self.reported: set[str] = set()  # the UUIDs that probes have named
        self._nvml: Any = None
        self._due = _FIRST_LOOK
        self._last: dict[str, dict[str, Any]] = {}

    def read(self, now: float, numbers: dict[int, str]) -> dict[str, dict[str, Any]]:
        """The driver's figures for each card that the run uses. `numbers` maps its pids to process numbers."""
        if now >= self._due and numbers:
            self._due = float("inf")
            if self._nvml or self._load():
                began, self._last = time.monotonic(), {}
                with contextlib.suppress(Exception):
                    for index in range(self._nvml.nvmlDeviceGetCount()):
                        with contextlib.suppress(Exception):
                            self._read_card(index, numbers)
                self._due = now + max(_SHORTEST_GAP, _COST_SHARE * (time.monotonic() - began))
        return self._last

    def _load(self) -> bool:
        try:
            import pynvml
        except ImportError:
            return False
        with contextlib.suppress(Exception):
            pynvml.nvmlInit()
            self._nvml = pynvml
        return self._nvml is not None

    def _read_card(self, index: int, numbers: dict[int, str]) -> None:
        nvml = self._nvml
        card = nvml.nvmlDeviceGetHandleByIndex(index)
        uuid = _text(nvml.nvmlDeviceGetUUID(card))
        by_process: dict[str, int] = {}
        # In a container the driver may give the host's pids, or zeros. Either way the figure is unknown.
        for query in (nvml.nvmlDeviceGetGraphicsRunningProcesses, nvml.nvmlDeviceGetComputeRunningProcesses):
            with contextlib.suppress(Exception):
                by_process |= {
                    numbers[p.pid]: p.usedGpuMemory for p in query(card) if p.pid in numbers and p.usedGpuMemory
                }
        if by_process or uuid in self.reported:
            memory, name = nvml.nvmlDeviceGetMemoryInfo(card), _text(nvml.nvmlDeviceGetName(card))
            figures = {"total": memory.total, "free": memory.free, "by_process": by_process}
            self._last[uuid] = {"index": index, "name": name, **figures}


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
