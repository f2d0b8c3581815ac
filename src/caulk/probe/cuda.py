"""Questions to the CUDA driver, if the process has loaded it. None loads it, starts it or makes a context."""

from __future__ import annotations

import os

from caulk.imports import unshadowed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NOT_INITIALIZED = 3

# A library's object and an array's class are each a reference cycle, which would be garbage in the program's heap.
_kept: dict[str, Any] = {}


def _ctypes() -> Any:
    with unshadowed():
        import ctypes
    return ctypes


def _driver() -> Any:
    if "driver" not in _kept:
        try:
            _kept["driver"] = _ctypes().CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        except OSError:
            return None
    return _kept["driver"]


def has_started() -> bool | None:
    """Whether it has read CUDA_VISIBLE_DEVICES. None on a machine that has no NVIDIA driver."""
    ctypes = _ctypes()
    if driver := _driver():
        return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED)
    return False if os.path.exists("/dev/nvidiactl") else None


def identify(ordinal: int) -> dict[str, Any]:
    """The card that this process calls cuda:`ordinal`, with its UUID as NVML writes it."""
    ctypes = _ctypes()
    driver, device, total = _driver(), ctypes.c_int(), ctypes.c_size_t()
    buffer = _kept.setdefault("buffer", ctypes.c_char * 256)
    raw, name = buffer(), buffer()
    # The newer call gives a MIG slice a UUID of its own, so that it is not taken for the whole card.
    get_uuid = driver and (getattr(driver, "cuDeviceGetUuid_v2", None) or driver.cuDeviceGetUuid)
    if not driver or driver.cuDeviceGet(ctypes.byref(device), ordinal) or get_uuid(raw, device):
        return {"uuid": None, "name": None, "total": None}
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceTotalMem_v2(ctypes.byref(total), device)
    digits = raw.raw[:16].hex()
    uuid = "-".join(("GPU", digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
    return {"uuid": uuid, "name": name.value.decode(errors="replace"), "total": total.value or None}
