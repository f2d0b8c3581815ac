"""Builds the C parts. Everything else is in pyproject.toml."""

import platform
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("src/caulk/native")
RL = Path("src/caulk/rl")
PRELOAD = [NATIVE / "preload.c", NATIVE / "samples.c", NATIVE / "openings.c"]
OPERATORS = NATIVE / "operators.c"
FLAGS = ["-std=gnu11", "-O2", "-Wall", "-fvisibility=hidden", "-fno-strict-aliasing"]


def extensions() -> list[Extension]:
    supported = (
        sys.platform == "linux"
        and sys.implementation.name == "cpython"
        and platform.libc_ver()[0] == "glibc"
        and sys.version_info < (3, 15)
        and not sysconfig.get_config_var("Py_GIL_DISABLED")
    )
    if not supported:
        return []
    headers = [str(path) for path in NATIVE.glob("*.h")]
    core = sorted(str(path) for path in NATIVE.glob("*.c") if path not in (*PRELOAD, OPERATORS))
    return [
        # The first two are built as extensions for convenience only: they are preloaded, never imported.
        # Without -fno-builtin the compiler may turn our malloc into a call to our calloc.
        Extension(
            "caulk.native._preload",
            [str(path) for path in PRELOAD],
            depends=headers,
            libraries=["dl", "m", "pthread", "rt"],
            extra_compile_args=[*FLAGS, "-fno-builtin-malloc", "-fno-builtin-calloc"],
            extra_link_args=["-Wl,-z,now"],
        ),
        Extension("caulk.native._operators", [str(OPERATORS)], libraries=["dl"], extra_compile_args=FLAGS),
        Extension("caulk.native._core", core, depends=headers, libraries=["dl", "m"], extra_compile_args=FLAGS),
    ]


def replay_codec() -> list[Extension]:
    """Optional: where it is not built, caulk.rl does the same work in NumPy."""
    if sys.implementation.name != "cpython" or sys.byteorder != "little" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return []
    sources = sorted(str(path) for path in RL.glob("*.c"))
    flags = ["/std:c11"] if sys.platform == "win32" else [*FLAGS, "-O3"]
    headers = [str(RL / "codec.h")]
    return [Extension("caulk.rl._c_codec", sources, depends=headers, extra_compile_args=flags, optional=True)]


setup(ext_modules=extensions() + replay_codec())
