"""Starts the probe in each Python process of a run. `site/sitecustomize.py` is the way in."""

import os
import sys

from caulk import native
from caulk.imports import unshadowed

ADDRESS_VARIABLE = "CAULK_SUPERVISOR"
RECORD_VARIABLE = "CAULK_RECORD"
PLAN_VARIABLE = "CAULK_FIX"  # the names of the remedies to apply, with spaces between
OVERCOMMIT_VARIABLE = "CAULK_OVERCOMMIT"  # as in native/sampler/overcommit.c
PLUGINS_VARIABLE = "CAULK_LIBRARIES"  # the entry points that the launcher found; unset if there are none
SITE_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def start() -> None:
    if native.RAY_VARIABLE in os.environ:
        return _pass_through_ray()
    with unshadowed():
        from caulk import probe

        probe.start(os.environ[ADDRESS_VARIABLE], os.environ.get(PLUGINS_VARIABLE, ""))
        if plan := os.environ.get(PLAN_VARIABLE):
            from caulk.boot import fix

            fix.apply(plan.split())


def _pass_through_ray() -> None:
    """Leaves one of Ray's daemons without a probe, and with its own allocator.

    A worker that it starts begins again with the sampler.
    """
    if sys.argv[0].endswith("setup_worker.py"):  # it applies a runtime env, whose PYTHONPATH would replace ours
        execute = os.execvp

        def with_our_path(file: str, args: list[str]) -> None:
            theirs = [entry for entry in os.environ.get("PYTHONPATH", "").split(":") if entry and entry != SITE_FOLDER]
            os.environ["PYTHONPATH"] = ":".join([SITE_FOLDER, *theirs])
            execute(file, args)

        os.execvp = with_our_path  # type: ignore[assignment]
    is_for_spilling = any(word.startswith("--worker-type") for word in sys.orig_argv)
    if sys.argv[0].endswith("default_worker.py") and not is_for_spilling:
        preloads = os.environ.pop(native.RAY_VARIABLE), os.environ.get("LD_PRELOAD")
        os.environ["LD_PRELOAD"] = ":".join(filter(None, preloads))
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def environment(address: str, record: str, plan: list[str], package: str = "") -> dict[str, str]:
    """This process's environment, plus what makes a child and its descendants start the probe.

    They load the package `caulk` from the folder `package`, or else from where this process has it.
    """
    site = os.path.join(package, "boot", "site") if package else SITE_FOLDER
    libraries = [preloadable("_preload")]
    if "malloc" in os.environ.get("LD_PRELOAD", ""):
        libraries.append(preloadable("_operators"))
    additions = {"PYTHONPATH": site, "LD_PRELOAD": ":".join(filter(None, libraries))}
    # A program built with AddressSanitizer refuses to start if another library is preloaded.
    additions["ASAN_OPTIONS"] = "verify_asan_link_order=0" if additions["LD_PRELOAD"] else ""
    result = {**os.environ, ADDRESS_VARIABLE: address, RECORD_VARIABLE: record, PLAN_VARIABLE: " ".join(plan)}
    for name, first in additions.items():
        if first:
            result[name] = f"{first}:{result[name]}" if result.get(name) else first
    return result


def record_in_use() -> str:
    return os.environ.get(RECORD_VARIABLE, "")


def preloadable(name: str) -> str | None:
    """A path to a library that LD_PRELOAD can take: it splits its value at spaces and colons.

    The link is kept for good, since descendants may start programs long after the run.
    """
    library = native.library_path(name)
    if not library or not set(library) & set(" :"):
        return library
    import hashlib
    import tempfile

    folder = os.path.join(tempfile.gettempdir(), f"caulk-{os.geteuid()}")
    link = os.path.join(folder, hashlib.sha256(os.fsencode(library)).hexdigest()[:16] + ".so")
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.lstat(folder)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077 or set(link) & set(" :"):
            return None
        os.symlink(library, link)
    except FileExistsError:
        pass
    except OSError:
        return None
    return link if os.path.realpath(link) == os.path.realpath(library) else None
