"""Builds the C parts. Everything else is in pyproject.toml."""

import platform
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

NATIVE = Path("src/caulk/native")
CODEC = Path("src/caulk/rl/_buffer/codec")
PRELOAD = [NATIVE / "sampler" / name for name in ("preload.c", "samples.c", "openings.c", "overcommit.c")]
OPERATORS = NATIVE / "sampler" / "operators.c"
FLAGS = ["-std=gnu11", "-O2", "-Wall", "-fvisibility=hidden", "-fno-strict-aliasing"]
VERSION = sysconfig.get_python_version()
NO_COMPILER = """caulk needs a C compiler, and {compiler!r} is missing or does not work. Install one, and try again:
    Debian, Ubuntu:  apt install gcc libc6-dev
    Fedora, RHEL:    dnf install gcc
    conda:           conda install -c conda-forge c-compiler
If yours has another name, set CC to it."""
NO_HEADERS = f"""caulk needs the headers of Python {VERSION}, and Python.h was not found. Install them, and try again:
    Debian, Ubuntu:  apt install python{VERSION}-dev
    Fedora, RHEL:    dnf install python{VERSION}-devel
The Pythons of conda, pyenv and uv come with theirs."""


class ExplainedBuild(build_ext):
    """Says what to install, in place of a compiler's error."""

    def build_extensions(self) -> None:
        if not all(extension.optional for extension in self.extensions):
            if not self._can_compile("stdio.h"):
                raise PlatformError(NO_COMPILER.format(compiler=self.compiler.compiler_so[0]))
            if not self._can_compile("Python.h"):
                raise PlatformError(NO_HEADERS)
        super().build_extensions()

    def _can_compile(self, header: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "check.c")
            source.write_text(f"#include <{header}>\n")
            try:
                self.compiler.compile([str(source)], output_dir=folder)
            except (CCompilerError, ExecError, OSError):
                return False
        return True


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
    headers = [str(path) for path in NATIVE.rglob("*.h")]
    core = sorted(str(path) for path in NATIVE.rglob("*.c") if path not in (*PRELOAD, OPERATORS))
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


def rl_extensions() -> list[Extension]:
    """The replay codec, and RecycledEnv's messages. Where they are not built, NumPy and pickle do the same work."""
    if sys.implementation.name != "cpython" or sys.byteorder != "little" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return []
    sources = sorted(str(path) for path in CODEC.glob("*.c"))
    flags = ["/std:c11"] if sys.platform == "win32" else [*FLAGS, "-O3"]
    headers = [str(CODEC / "codec.h")]
    return [
        Extension("caulk.rl._c_codec", sources, depends=headers, extra_compile_args=flags, optional=True),
        Extension("caulk.rl._c_plain", ["src/caulk/rl/_recycling/plain.c"], extra_compile_args=flags, optional=True),
    ]


setup(ext_modules=extensions() + rl_extensions(), cmdclass={"build_ext": ExplainedBuild})
