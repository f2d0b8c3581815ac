"""Other places to run Python in: a sandbox, an old glibc, and a stand-in for an old kernel.

What they need is set up at the first use, outside the checkout. A test is skipped if that cannot be done.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from paths import ROOT
from releases import CACHE

_TOOLCHAIN = "x86_64-conda-linux-gnu"
# A library with a search path of its own would find this machine's, so the interpreter loads them first.
_PARTS_OF_GLIBC = ("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1")


class Platform:
    """This machine as it is."""

    name = ""
    prefix = sys.prefix

    @property
    def python(self):
        """The command that starts a Python with caulk."""
        return [sys.executable]


class GVisor(Platform):
    """gVisor, with no network and no cgroup. It may write this machine's files, so that a record outlasts it."""

    name = "gvisor"

    @functools.cached_property
    def python(self):
        if not shutil.which("runsc"):
            pytest.skip("needs gVisor's runsc: make test-platforms")
        sandbox = ["runsc", *["--rootless"] * bool(os.geteuid()), "--network=none", "--ignore-cgroups"]
        # The shell is its first process, to which signals do nothing by default.
        command = [*sandbox, "do", "-force-overlay=false", "sh", "-c", '"$@"; exit $?', "sh", sys.executable]
        tried = subprocess.run([*command, "-c", "pass"], capture_output=True, text=True)
        if tried.returncode:
            pytest.skip(f"gVisor cannot start here: {tried.stderr.strip()}")
        return command


class OldKernel(Platform):
    """This kernel, less what Linux 4.18 lacks."""

    name = "linux-4.18"

    @functools.cached_property
    def python(self):
        with _locked(CACHE / self.name) as folder:
            _run("cc", "-shared", "-fPIC", "-o", folder / "new.so", Path(__file__).with_name("old_kernel.c"))
            library = (folder / "new.so").replace(folder / "old_kernel.so")
        return ["env", f"LD_PRELOAD={library}", sys.executable]


class OldGlibc(Platform):
    """conda-forge's Python, made to load the glibc of conda-forge's sysroot, with caulk's C built against that."""

    def __init__(self, version):
        self.version, self.name = version, f"glibc-{version}"
        self.prefix = CACHE / self.name / "environment"

    @functools.cached_property
    def python(self):
        python = self.prefix / "bin" / "python3.11"
        with _locked(self.prefix.parent) as folder:
            if not (folder / "ready").exists():
                self._create(python)
                (folder / "ready").write_text("")
            sources = [ROOT / "setup.py", ROOT / "pyproject.toml", *_package_files()]
            digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
            if (folder / "ready").read_text() != digest:
                self._install_caulk(python)
                (folder / "ready").write_text(digest)
        in_use = _run(python, "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))")
        assert in_use.split() == ["glibc", self.version]
        return [str(python)]

    def _create(self, python):
        if not shutil.which("micromamba"):
            pytest.skip("needs micromamba, for conda-forge's old glibc")
        shutil.rmtree(self.prefix, ignore_errors=True)
        packages = ["python=3.11", "pip", "patchelf", "gcc_linux-64", f"sysroot_linux-64={self.version}"]
        _run("micromamba", "create", "-qy", "-p", self.prefix, "--override-channels", "-c", "conda-forge", *packages)
        glibc = self.prefix / _TOOLCHAIN / "sysroot" / "lib64"
        patched = Path(shutil.copy(python, f"{python}.new"))  # the first is a link into micromamba's cache
        patch = functools.partial(_run, self.prefix / "bin" / "patchelf", patched)
        patch("--set-interpreter", glibc / "ld-linux-x86-64.so.2")
        patch("--force-rpath", "--set-rpath", f"{glibc}:{self.prefix / 'lib'}")
        for library in set(_PARTS_OF_GLIBC) - set(patch("--print-needed").split()):
            patch("--add-needed", library)
        patched.replace(python)

    def _install_caulk(self, python):
        with tempfile.TemporaryDirectory() as copy:
            for path in (
                *_package_files(),
                *(ROOT / name for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE")),
            ):
                (target := Path(copy, path.relative_to(ROOT))).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, target)
            compiler = {"CC": str(self.prefix / "bin" / f"{_TOOLCHAIN}-gcc")}
            _run(python, "-m", "pip", "install", "-q", "--only-binary=:all:", copy, "pytest", env=os.environ | compiler)


def _package_files():
    files = (path for path in (ROOT / "src" / "caulk").rglob("*") if path.is_file())
    return sorted(path for path in files if path.suffix not in (".so", ".pyc"))


@contextlib.contextmanager
def _locked(folder):
    """Makes the folder, and keeps other test processes out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


HERE, GVISOR, OLD_KERNEL = Platform(), GVisor(), OldKernel()
GLIBC_2_28, GLIBC_2_17 = OldGlibc("2.28"), OldGlibc("2.17")


def on(*platforms):
    """Runs a test once on each, by its `project`."""
    names = [platform.name or "here" for platform in platforms]
    return pytest.mark.parametrize("platform", platforms, ids=names, indirect=True)
