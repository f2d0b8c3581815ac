"""Builds caulk's C with each sanitizer in a temporary folder, and exercises it: `run.py [CHECK ...]`.

It needs GCC with its sanitizer libraries. The exit status is 1 if any check fails.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
SUPPORT = HERE.parent / "support"
PACKAGE = HERE.parent.parent / "src" / "caulk"
NATIVE = PACKAGE / "native"
SAMPLER = NATIVE / "sampler"
PRELOAD = [SAMPLER / name for name in ("preload.c", "samples.c", "openings.c", "overcommit.c")]
UNWINDER = [SAMPLER / name for name in ("unwind.c", "frame_rules.c", "objects.c", "readable.c")]
CODEC = list(PACKAGE.glob("rl/_buffer/codec/*.c"))
COMPILER = os.environ.get("CC", "gcc")
FLAGS = ["-std=gnu11", "-O1", "-g", "-Wall", "-fno-strict-aliasing", "-fno-omit-frame-pointer"]
ADDRESS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
SHARED = ["-shared", "-fPIC", "-fvisibility=hidden", "-DNDEBUG", f"-I{sysconfig.get_path('include')}"]
THREAD = ["-fsanitize=thread"]
OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",  # CPython frees little at exit
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1:allocator_may_return_null=1",
}


def execute(*command: str | Path, **environment: str) -> None:
    subprocess.run(command, env=os.environ | OPTIONS | environment, check=True, timeout=900)


def sampler(folder: Path, flags: list[str]) -> None:
    sources = [HERE / "sampler.c", *PRELOAD[1:], *UNWINDER]
    execute(COMPILER, *FLAGS, *flags, f"-I{SAMPLER}", *sources, "-o", folder / "sampler", "-lm")
    # Older ThreadSanitizers cannot place their shadow memory among addresses as random as newer kernels'.
    if flags is THREAD:
        execute("setarch", "-R", folder / "sampler")
    else:
        execute(folder / "sampler")


def unwinder(folder: Path) -> None:
    sources = [HERE / "unwinder.c", *UNWINDER]
    execute(COMPILER, *FLAGS, *ADDRESS, "-fomit-frame-pointer", f"-I{SAMPLER}", *sources, "-o", folder / "unwinder")
    execute(folder / "unwinder")


def extensions(folder: Path) -> dict[str, str]:
    """A copy of the package whose C is instrumented, and the environment in which Python can load it."""
    copy, suffix = folder / "caulk", sysconfig.get_config_var("EXT_SUFFIX")
    if not copy.exists():
        core = [path for path in NATIVE.rglob("*.c") if path not in PRELOAD and path.name != "operators.c"]
        core += [HERE / "raw_pwrite.c", "-Wl,--wrap=pwrite64"]
        parts = {"native/_core": core, "native/_preload": PRELOAD}
        parts["rl/_c_codec"] = CODEC
        parts["rl/_c_plain"] = [PACKAGE / "rl" / "_recycling" / "plain.c"]
        shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
        for name, sources in parts.items():
            execute(COMPILER, *FLAGS, *ADDRESS, *SHARED, *sources, "-o", copy / f"{name}{suffix}", "-lm")
    runtimes = [
        subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")  # the first must find the second's `throw` when it starts
    ]
    return {"PYTHONPATH": os.pathsep.join((str(folder), str(SUPPORT))), "LD_PRELOAD": " ".join(runtimes)}


def census(folder: Path) -> None:
    # With malloc each object has red zones. With Python's own allocator, our hooks on it are in use.
    for allocator in "malloc", "pymalloc":
        execute(sys.executable, HERE / "heap.py", **extensions(folder), PYTHONMALLOC=allocator)


def codec(folder: Path) -> None:
    execute(sys.executable, HERE / "codec.py", **extensions(folder), PYTHONMALLOC="malloc")
    # Once more with the loops that a CPU without AVX2 takes.
    module = folder / "caulk" / "rl" / f"_c_codec{sysconfig.get_config_var('EXT_SUFFIX')}"
    execute(COMPILER, *FLAGS, *ADDRESS, *SHARED, "-DCAULK_NARROW", *CODEC, "-o", module)
    execute(sys.executable, HERE / "codec.py", **extensions(folder), PYTHONMALLOC="malloc")


def plain(folder: Path) -> None:
    execute(sys.executable, HERE / "plain.py", **extensions(folder), PYTHONMALLOC="malloc")


def attach(folder: Path) -> None:
    stress = HERE.parent.parent / "benchmarks" / "attach.py"
    execute(sys.executable, stress, "threads", "workers", "signals", "--attaches", "10", **extensions(folder))


CHECKS: dict[str, Callable[[Path], None]] = {
    "sampler-address": lambda folder: sampler(folder, ADDRESS),
    "sampler-thread": lambda folder: sampler(folder, THREAD),
    "unwinder": unwinder,
    "census": census,
    "codec": codec,
    "plain": plain,
    "attach": attach,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(CHECKS):
        sys.exit(f"There is no check {unknown.pop()!r}: choose among {', '.join(CHECKS)}.")
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for name in names or CHECKS:
            try:
                CHECKS[name](Path(folder))
                print(f"{name}: passed", flush=True)
            except subprocess.SubprocessError as error:
                print(f"{name}: FAILED ({str(error)[-60:]})", flush=True)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
