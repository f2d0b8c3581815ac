"""Builds the sdist and the manylinux wheels, in the three steps of `make dist`. It needs micromamba, and no container.

    dist.py sdist        empties dist/, and puts the sdist there
    dist.py wheel 3.12   builds that Python's wheel from the sdist, against glibc 2.17
    dist.py finish       gives each wheel the other Pythons' modules, checks it, and puts it in dist/

With those modules, a caulk in a tool environment can look into any of the Pythons, and needs no compiler.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DIST, WORK = ROOT / "dist", ROOT / "build" / "dist"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "caulk-dist")
TOOLS = Path(sys.executable).parent
GLIBC, PLATFORM = "2.17", "manylinux_2_17_x86_64"
FOR_EACH_PYTHON = ("caulk/native/_core", "caulk/rl/_c_codec", "caulk/rl/_c_plain")


def run(*command: object, **variables: str) -> None:
    environment = os.environ | {"PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"} | variables
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\n{command[0]} failed with status {done.returncode}")


def from_conda_forge(name: str, *packages: str) -> Path:
    """The bin folder of an environment with these packages. It is made once."""
    prefix = CACHE / name
    if not (prefix / "ready").exists():
        if not shutil.which("micromamba"):
            sys.exit("make dist needs micromamba, to fetch conda-forge's compiler and Pythons: install it")
        shutil.rmtree(prefix, ignore_errors=True)
        run("micromamba", "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", *packages)
        (prefix / "ready").touch()
    return prefix / "bin"


def build_sdist() -> None:
    for folder in (DIST, WORK):
        shutil.rmtree(folder, ignore_errors=True)
    run(sys.executable, "-m", "build", "--sdist", "--outdir", DIST, ROOT)


def build_wheel(version: str) -> None:
    gcc = from_conda_forge("compiler", "gcc_linux-64", f"sysroot_linux-64={GLIBC}") / "x86_64-conda-linux-gnu-gcc"
    abi = "cp" + version.replace(".", "")
    python = from_conda_forge(f"python{version}", f"python={version}", f"python_abi=*=*_{abi}", "pip") / "python"
    # These replace the flags that this Python was built with, which name its own folders.
    flags = {"CC": str(gcc), "LDSHARED": f"{gcc} -shared", "CFLAGS": "-DNDEBUG -fwrapv", "CPPFLAGS": "", "LDFLAGS": ""}
    (sdist,) = DIST.glob("*.tar.gz")
    run(python, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", WORK, sdist, **flags)


def finish() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        trees = [unpack(wheel, Path(temporary, wheel.stem)) for wheel in sorted(WORK.glob("*.whl"))]
        modules = [(tree, module_in(tree, name)) for tree in trees for name in FOR_EACH_PYTHON]
        for tree in trees:
            for home, module in modules:
                if home != tree:
                    shutil.copy(home / module, tree / module)
            run(sys.executable, "-m", "wheel", "pack", "--dest-dir", temporary, tree)
        for wheel in sorted(Path(temporary).glob("*.whl")):
            run(sys.executable, "-m", "auditwheel", "repair", "--plat", PLATFORM, "--only-plat", "-w", DIST, wheel)
        for wheel in sorted(DIST.glob("*.whl")):
            require_no_paths(wheel, [ROOT, CACHE, Path(tempfile.gettempdir(), "pip-")])
            print(wheel.relative_to(ROOT))


def unpack(wheel: Path, folder: Path) -> Path:
    """Unpacks it, and takes out the search path that conda-forge's compiler gives to everything that it links."""
    run(sys.executable, "-m", "wheel", "unpack", "--dest", folder, wheel)
    (tree,) = folder.iterdir()
    for library in tree.rglob("*.so"):
        run("patchelf", "--force-rpath", "--set-rpath", "/", library)  # to remove it would leave its text behind
        run("patchelf", "--remove-rpath", library)
    return tree


def module_in(tree: Path, name: str) -> Path:
    found = list(tree.glob(f"{name}.*.so"))
    if len(found) != 1:
        sys.exit(f"{name} was not built for {tree.parent.name}")
    return found[0].relative_to(tree)


def require_no_paths(wheel: Path, paths: list[Path]) -> None:
    pattern = re.compile(b"|".join(re.escape(os.fsencode(path)) for path in paths))
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if name.endswith(".so") and (found := pattern.search(archive.read(name))):
                wheel.unlink()
                sys.exit(f"{name} in {wheel.name} holds a path of this machine: {os.fsdecode(found[0])}")


if __name__ == "__main__":
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("make dist needs Linux on x86-64. `python -m build` makes a wheel for this machine alone.")
    match sys.argv[1:]:
        case ["sdist"]:
            build_sdist()
        case ["wheel", version]:
            build_wheel(version)
        case ["finish"]:
            finish()
        case _:
            sys.exit(__doc__)
