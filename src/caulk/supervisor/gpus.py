"""The driver's figures, through NVML, which makes no CUDA context. With no driver there are none.

Any call may fail, and not only with an NVMLError: a driver older than nvidia-ml-py gives an error of another class.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterable
from typing import Any

from caulk.record.census import Pool

_FIRST_LOOK = 1.0  # seconds: loading NVML can take a large part of one
_SHORTEST_GAP, _USUAL_GAP = 0.25, 1.0
_USUAL_GAP_FROM = 40.0  # seconds into the run
_COST_SHARE = 100  # the gap, in units of a look's cost
_SLOW_COST_SHARE = 10  # likewise, and in looks within the run so far, where the driver is slow
_DEVICE_FILE = re.compile(rb"/nvidia(\d+)$", re.MULTILINE)


class Gpus:
    def __init__(self) -> None:
        self._reported: set[str] = set()  # the UUIDs that probes have named
        self._pooled: set[int] = set()  # the pids that named them
        self._nvml: Any = None
        self._due, self._last_cost = _FIRST_LOOK, 0.0
        self._last: dict[str, dict[str, Any]] = {}

    def note_pools(self, pid: int, pools: Iterable[Pool]) -> None:
        for uuid in filter(None, (pool.uuid for pool in pools)):
            if self._nvml and uuid not in self._reported:
                self._due = 0.0
            self._reported.add(uuid)
            self._pooled.add(pid)

    def read(self, now: float, numbers: dict[int, str], steps: int, resets: int) -> dict[str, dict[str, Any]]:
        """The driver's latest figures for each card that the run uses, with the time and the counts at that look.

        `numbers` maps the run's pids to process numbers.
        """
        if now >= self._due and numbers:
            self._due = float("inf")
            if self._nvml or self._load():
                began, moment = time.monotonic(), {"time": now, "steps": steps, "resets": resets}
                self._last = {uuid: card | moment for uuid, card in self._read_cards(numbers).items()}
                self._due = now + self._gap(now, time.monotonic() - began)
        return self._last

    def _gap(self, now: float, cost: float) -> float:
        """The seconds until the next look. One slow look does not put it off, nor do many leave a short run unseen."""
        usual, self._last_cost = min(cost, self._last_cost), cost
        by_cost = min(_COST_SHARE * usual, max(_SLOW_COST_SHARE * usual, now / _SLOW_COST_SHARE))
        return max(_SHORTEST_GAP, _USUAL_GAP * min(now / _USUAL_GAP_FROM, 1), by_cost)

    def _load(self) -> bool:
        try:
            import pynvml
        except ImportError:
            return False
        with contextlib.suppress(Exception):
            pynvml.nvmlInit()
            self._nvml = pynvml
        return self._nvml is not None

    def _read_cards(self, numbers: dict[int, str]) -> dict[str, dict[str, Any]]:
        nvml, cards = self._nvml, {}
        mapped: set[int] | None = None
        with contextlib.suppress(Exception):
            for index in range(nvml.nvmlDeviceGetCount()):
                with contextlib.suppress(Exception):
                    card = nvml.nvmlDeviceGetHandleByIndex(index)
                    uuid, users = _text(nvml.nvmlDeviceGetUUID(card)), self._users_of(card)
                    by_process = {numbers[pid]: size for pid, size in users.items() if pid in numbers and size}
                    is_used = bool(by_process) or uuid in self._reported
                    # In a container the driver may give the host's pids, or zeros.
                    if not is_used and any(pid in numbers or not os.path.exists(f"/proc/{pid}") for pid in users):
                        mapped = _mapped_cards(numbers.keys() - self._pooled) if mapped is None else mapped
                        is_used = nvml.nvmlDeviceGetMinorNumber(card) in mapped
                    if is_used:
                        memory, name = nvml.nvmlDeviceGetMemoryInfo(card), _text(nvml.nvmlDeviceGetName(card))
                        figures = {"total": memory.total, "free": memory.free, "by_process": by_process}
                        cards[uuid] = {"index": index, "name": name, **figures}
        return cards

    def _users_of(self, card: Any) -> dict[int, int]:
        """The bytes of each pid that the driver lists."""
        users: dict[int, int] = {}
        for query in ("nvmlDeviceGetGraphicsRunningProcesses", "nvmlDeviceGetComputeRunningProcesses"):
            with contextlib.suppress(Exception):
                for user in getattr(self._nvml, query)(card):
                    users[user.pid] = user.usedGpuMemory or users.get(user.pid, 0)
        return users


def _mapped_cards(pids: Iterable[int]) -> set[int]:
    """The minor numbers of the cards whose device files these processes have mapped, as a context does."""
    minors: set[int] = set()
    for pid in pids:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
            minors.update(map(int, _DEVICE_FILE.findall(maps.read())))
    return minors


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
