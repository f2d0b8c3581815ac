"""Finds or builds the probe for another Python.

A wheel from `make dist` has it for every version. An install from source has it for its own Python, and the sources.
Those are compiled once, into a copy of the package in the user's cache: an upgrade would leave a module behind in the
package itself. A module's file name ends in its Python's suffix, so no other Python loads it.
"""

import contextlib
import functools
import hashlib
import importlib.machinery
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from caulk import native
from caulk.native import recipe
from caulk.workflows.user_python import OWN_PACKAGE
from caulk.workflows.user_python.facts import Facts

_AS_PYTHON_BUILDS = ("-shared", "-fPIC", "-DNDEBUG", "-fwrapv")
_OLDEST, _FIRST_UNKNOWN, _UNSAFE = (3, 10), (3, 15), (3, 11, 0)


class CannotBuild(Exception):
    """Its text is a clause that says why."""


def is_supported(python: Facts) -> bool:
    """Whether the probe can work in it: a CPython of a known version, with a GIL, for this machine."""
    machine = importlib.machinery.EXTENSION_SUFFIXES[0].split("-", 2)[-1]
    tags = [".cpython-{}{}{debug}-{machine}".format(*python.version, debug=d, machine=machine) for d in ("", "d")]
    return _OLDEST <= python.version < _FIRST_UNKNOWN and python.version != _UNSAFE and python.suffix in tags


def package_with_probe(python: Facts) -> str | None:
    """A folder of the package that has the probe for that Python."""
    if not is_supported(python):
        return None
    if _has_probe(Path(OWN_PACKAGE), python):
        return OWN_PACKAGE
    cached = _folder_for(python) / "caulk"
    return str(cached) if _has_probe(cached, python) else None


def build(python: Facts, on_start: Callable[[Path], None]) -> None:
    """Compiles the C modules for a supported Python. `on_start` is told where, once all that is needed is there."""
    if not native.library_path("_preload"):
        raise CannotBuild("its own Python is not supported (install it again with `--python 3.13`)")
    headers, compiler, folder = python.header_folders(), _compiler(), _folder_for(python)
    if not any(Path(include, "Python.h").exists() for include in headers):
        raise CannotBuild(f"its headers are missing (on Debian and Ubuntu: apt install python{python.release}-dev)")
    compiler += [*_AS_PYTHON_BUILDS, *(f"-I{include}" for include in headers)]
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="building-") as temporary:
            on_start(folder.parent)
            package = Path(temporary, "copy", "caulk")
            shutil.copytree(OWN_PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
            _compile(compiler, recipe.core(package), package, python)
            for optional in recipe.optional(package):
                with contextlib.suppress(CannotBuild):
                    _compile(compiler, optional, package, python)
            _put_in_place(package.parent, folder, python)
    except OSError as error:
        raise CannotBuild(f"{folder.parent} cannot be written ({error.strerror or 'a copy failed'})") from error


def _put_in_place(built: Path, folder: Path, python: Facts) -> None:
    for _ in range(2):
        with contextlib.suppress(OSError):
            built.rename(folder)
        if _has_probe(folder / "caulk", python):  # ours, or that of another task of the same job
            return
        shutil.rmtree(folder, ignore_errors=True)  # a cleaner has taken some of its files
    raise CannotBuild(f"{folder} cannot be replaced")


def _compile(compiler: list[str], module: recipe.Recipe, package: Path, python: Facts) -> None:
    target = package.parent / (module.name.replace(".", os.sep) + python.suffix)
    libraries = (f"-l{name}" for name in module.libraries)
    command = [*compiler, *module.flags, *map(str, module.sources), *libraries, *module.link_flags, "-o", str(target)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        errors = [line.partition("error: ")[2] for line in done.stderr.splitlines() if "error: " in line]
        raise CannotBuild(f"{compiler[0]} failed ({next(iter(errors), f'status {done.returncode}'):.120})")


def _compiler() -> list[str]:
    named: list[str] = []
    with contextlib.suppress(ValueError):
        named = shlex.split(os.environ.get("CC", ""))
    for words in (named, ["cc"], ["gcc"], ["clang"]):
        if words and shutil.which(words[0]):
            return words
    raise CannotBuild("there is no C compiler (on Debian and Ubuntu: apt install gcc libc6-dev)")


def _has_probe(package: Path, python: Facts) -> bool:
    return os.path.exists(package / "native" / f"_core{python.suffix}")


@functools.cache
def _folder_for(python: Facts) -> Path:
    """Its name changes with any file of the package, the Python and the C library. Hosts may share a home."""
    digest = hashlib.sha256(repr((python.version, python.suffix, os.confstr("CS_GNU_LIBC_VERSION"))).encode())
    for folder, folders, names in os.walk(OWN_PACKAGE):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for path in (os.path.join(folder, name) for name in sorted(names)):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                digest.update(ascii((path, status.st_size, status.st_mtime_ns)).encode())
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.path.abspath(cache), "caulk", f"python{python.release}-{digest.hexdigest()[:16]}")
