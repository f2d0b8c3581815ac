"""Puts a stand-in for two NVIDIA cards under the CUDA build of torch in this Python's virtual environment.

It overwrites that environment's CUDA runtime and cuBLAS, so the environment is then good for nothing else.
Afterwards: source ENVIRONMENT/card.env
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).parent
DRIVER_NAMES = ("libcuda.so.1", "libnvidia-ml.so.1")


def compile_library(path, *arguments):
    flags = ["-shared", "-fPIC", "-O1", "-Wall", f"-Wl,-soname,{path.name}"]
    path.unlink(missing_ok=True)  # it may be a hard link into an installer's cache
    subprocess.run(["cc", *flags, "-o", path, *arguments], check=True)


def build_driver(folder):
    """Builds the driver and NVML, which need neither torch nor CUDA's headers."""
    for name in DRIVER_NAMES:
        compile_library(folder / name, HERE / "driver.c")


def replace(library, folder, *arguments):
    """Replaces one of NVIDIA's libraries by one in which each function that `arguments` do not define succeeds."""
    rest, versions = folder / f"{library.name}.c", folder / f"{library.name}.versions"
    if not rest.exists():
        symbols = subprocess.run(["nm", "-D", "--defined-only", library], check=True, capture_output=True, text=True)
        rows = map(str.split, symbols.stdout.splitlines())
        names = [name.partition("@")[0] for _, kind, name in rows if kind == "T"]
        rest.write_text("".join(f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n" for name in names))
    versions.write_text(f"{library.name} {{ global: *; }};\n")
    compile_library(library, f"-Wl,--version-script,{versions}", rest, *arguments)


def main():
    if sys.prefix == sys.base_prefix:
        sys.exit("Run this with the Python of a virtual environment that is only for the stand-in.")
    root, cuda = Path(sys.prefix), Path(sysconfig.get_path("platlib"), "nvidia", "cu13")
    folder = root / "card"
    (folder / "state").mkdir(parents=True, exist_ok=True)
    replace(cuda / "lib" / "libcudart.so.13", folder, "-isystem", cuda / "include", HERE / "runtime.c")
    replace(cuda / "lib" / "libcublas.so.13", folder)
    build_driver(folder)
    (root / "card.env").write_text(
        f'export PATH="{root}/bin:$PATH" LD_LIBRARY_PATH="{folder}" CARD_STATE="{folder}/state"\n'
        "export DISABLE_ADDMM_CUDA_LT=1\n"  # so that torch calls cuBLAS, and not cuBLASLt
    )


if __name__ == "__main__":
    main()
