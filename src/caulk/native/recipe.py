"""What each C module is made of. setup.py reads this file by its path, so it imports nothing of caulk."""

import sys
from pathlib import Path
from typing import NamedTuple

_FLAGS = ("-std=gnu11", "-O2", "-Wall", "-fvisibility=hidden", "-fno-strict-aliasing")
_PRELOAD = ("preload.c", "samples.c", "openings.c", "overcommit.c")


class Recipe(NamedTuple):
    name: str  # as it is imported
    sources: list[Path]
    flags: tuple[str, ...]
    libraries: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()


def preloaded(package: Path) -> list[Recipe]:
    """The libraries for LD_PRELOAD. They use no Python symbol, and are built as extensions for convenience only."""
    sampler = package / "native" / "sampler"
    flags = (*_FLAGS, "-fno-builtin-malloc", "-fno-builtin-calloc")  # or our malloc may become a call to our calloc
    sources = [sampler / name for name in _PRELOAD]
    return [
        Recipe("caulk.native._preload", sources, flags, ("dl", "m", "pthread", "rt"), ("-Wl,-z,now",)),
        Recipe("caulk.native._operators", [sampler / "operators.c"], _FLAGS, ("dl",)),
    ]


def core(package: Path) -> Recipe:
    """The probe's extension. It reads CPython's private layout, so it fits one minor version only."""
    taken = {source for recipe in preloaded(package) for source in recipe.sources}
    sources = sorted(set((package / "native").rglob("*.c")) - taken)
    return Recipe("caulk.native._core", sources, _FLAGS, ("dl", "m", "pthread"))


def optional(package: Path) -> list[Recipe]:
    """The replay codec, and RecycledEnv's messages. Where they are not built, NumPy and pickle do the same work."""
    flags = ("/std:c11",) if sys.platform == "win32" else (*_FLAGS, "-O3")
    return [
        Recipe("caulk.rl._c_codec", sorted((package / "rl" / "_buffer" / "codec").glob("*.c")), flags),
        Recipe("caulk.rl._c_plain", [package / "rl" / "_recycling" / "plain.c"], flags),
    ]
