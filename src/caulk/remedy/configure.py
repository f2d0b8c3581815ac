"""Makes memory settings in time, or refuses. It imports no framework."""

import ctypes
import numbers
import os
import re
import sys

from caulk.settings import FRACTIONS, PREALLOCATE, SETTINGS, TORCH_CONFIGS

_M_ARENA_MAX = -8
_LARGEST_C_INT = 2**31 - 1
_ARENAS = "MALLOC_ARENA_MAX"


def configure(preallocate: bool | None, fraction: float | None, expandable: bool | None, arenas: int | None) -> None:
    _check_types(preallocate, fraction, expandable, arenas)
    changes: dict[str, str | None] = {}
    too_late = []
    if preallocate is not None and preallocate == (os.environ.get(PREALLOCATE) in SETTINGS[PREALLOCATE].off):
        if _jax_has_started():
            too_late.append("jax_preallocate: JAX's backend has started")
    if preallocate is not None:
        changes[PREALLOCATE] = str(preallocate).lower()
    if fraction is not None:
        name = next((name for name in FRACTIONS if name in os.environ), FRACTIONS[0])
        changes |= {**dict.fromkeys(FRACTIONS), name: repr(float(fraction))}
        if _differs(name, changes) and _jax_has_started():
            too_late.append("jax_memory_fraction: JAX's backend has started")
    if expandable is not None:
        name = next((name for name in TORCH_CONFIGS if name in os.environ), TORCH_CONFIGS[0])
        others = re.sub(r"\s*expandable_segments\s*:\s*\w+\s*,?", "", os.environ.get(name, "")).strip(", ")
        changes[name] = f"{others},expandable_segments:{expandable}".lstrip(",")
        if _differs(name, changes) and _cuda_has_started():
            too_late.append("torch_expandable_segments: torch has started CUDA")
    glibc = _glibc() if arenas is not None else None
    if arenas is not None:
        changes[_ARENAS] = str(int(arenas))  # for child processes
        if glibc and (count := _count_arenas(glibc)) > arenas:
            too_late.append(f"malloc_arenas: threads have already made {count} arenas")
    if too_late:
        raise RuntimeError(
            f"caulk.configure() came too late for {'; and '.join(too_late)}. Nothing was changed. Move the call to the "
            "top of the script, above the other imports."
        )
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if glibc and arenas is not None:
        glibc.mallopt(_M_ARENA_MAX, int(arenas))


def _check_types(preallocate: object, fraction: object, expandable: object, arenas: object) -> None:
    for name, value in (("jax_preallocate", preallocate), ("torch_expandable_segments", expandable)):
        if value is not None and not isinstance(value, bool):
            raise TypeError(f"{name} takes True or False, not {value!r}")
    if fraction is not None:
        if isinstance(fraction, bool) or not isinstance(fraction, numbers.Real):
            raise TypeError(f"jax_memory_fraction takes a number such as 0.15, not {fraction!r}")
        if not 0 < float(fraction) <= 1:
            raise ValueError(
                f"jax_memory_fraction takes a share of the GPU's memory above 0 and up to 1, not {fraction!r}"
            )
    if arenas is not None:
        if isinstance(arenas, bool) or not isinstance(arenas, numbers.Integral):
            raise TypeError(f"malloc_arenas takes a whole number such as 2, not {arenas!r}")
        if not 1 <= int(arenas) <= _LARGEST_C_INT:
            raise ValueError(f"malloc_arenas takes a number of 1 or more, such as 2, not {arenas!r}")


def _differs(name: str, changes: dict[str, str | None]) -> bool:
    return changes[name] != os.environ.get(name)


def _jax_has_started() -> bool:
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(getattr(bridge, "_backends", None) or getattr(bridge, "_plugins_registered", False))


def _cuda_has_started() -> bool:
    return bool(getattr(sys.modules.get("torch.cuda"), "_initialized", False))


def _glibc() -> ctypes.CDLL | None:
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    return library if hasattr(library, "gnu_get_libc_version") else None


def _count_arenas(glibc: ctypes.CDLL) -> int:
    text, size = ctypes.c_void_p(), ctypes.c_size_t()
    glibc.open_memstream.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(glibc.open_memstream(ctypes.byref(text), ctypes.byref(size)))
    if not stream:
        return 1
    glibc.malloc_info(0, stream)
    glibc.fclose(stream)
    count = ctypes.string_at(text, size.value).count(b"<heap nr=")
    glibc.free(text)
    return count
