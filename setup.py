"""Builds the C parts, as src/caulk/native/recipe.py describes them. Everything else is in pyproject.toml."""

import platform
import runpy
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

PACKAGE = Path("src/caulk")
RECIPES = runpy.run_path(str(PACKAGE / "native" / "recipe.py"))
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


def extension_of(recipe, optional: bool = False) -> Extension:
    folder = PACKAGE / recipe.name.split(".")[1]
    return Extension(
        recipe.name,
        [path.as_posix() for path in recipe.sources],
        depends=sorted(path.as_posix() for path in folder.rglob("*.h")),
        libraries=list(recipe.libraries),
        extra_compile_args=list(recipe.flags),
        extra_link_args=list(recipe.link_flags),
        optional=optional,
    )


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
    return [extension_of(recipe) for recipe in (*RECIPES["preloaded"](PACKAGE), RECIPES["core"](PACKAGE))]


def rl_extensions() -> list[Extension]:
    if sys.implementation.name != "cpython" or sys.byteorder != "little" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return []
    return [extension_of(recipe, optional=True) for recipe in RECIPES["optional"](PACKAGE)]


setup(ext_modules=extensions() + rl_extensions(), cmdclass={"build_ext": ExplainedBuild})
