"""Starts the probe in a process that is already running. native/hooks/attach.c runs this file, and calls `enter`.

It is not imported, since the process may not have caulk on its path. That path is left as it is.
"""

import _imp
import os
import sys

_PACKAGE = os.path.dirname(os.path.dirname(os.path.normpath(__file__)))
_UNHOOKED = ("ray",)  # its hooks belong to the start of a cluster, and could not be taken off again


def enter(address: str) -> str | None:
    """Returns None once the probe is running, or else why it is not, as workflows/attach/obstacles.py reads it."""
    if "CAULK_SUPERVISOR" in os.environ and "caulk.boot" in sys.modules:
        return "declined probed"
    if _imp.lock_held() or _is_importing({*sys.stdlib_module_names, "caulk"}):
        return "declined importing"
    if "caulk.probe" not in sys.modules and _is_going_through_modules():
        return "declined importing"
    if "caulk" not in sys.modules:
        _import_package()
    theirs = os.path.dirname(vars(sys.modules["caulk"]).get("__file__") or "")
    if os.path.realpath(theirs) != os.path.realpath(_PACKAGE):
        return "declined another-caulk"

    from caulk import probe
    from caulk.native import _core
    from caulk.probe import libraries

    if _is_importing({name.partition(".")[0] for name in libraries.hooks()}):
        return "declined importing"
    probe.load()
    _core.begin_attach(not probe.is_hooked() or _core.hooks_are_off())
    probe.start(address, without=_UNHOOKED)
    return None


def _is_importing(packages: set[str]) -> bool:
    """Whether a thread is halfway through a module of these packages, which can then be neither imported nor hooked."""
    locks = dict(sys.modules["_frozen_importlib"]._module_locks)
    held = (name for name, reference in locks.items() if getattr(reference(), "owner", None) is not None)
    return any(name.partition(".")[0] in packages for name in held)


def _is_going_through_modules() -> bool:
    """Whether a loop is halfway through sys.modules, which our imports would end with a RuntimeError."""
    machinery = sys.modules["_frozen_importlib"]
    gc = machinery.module_from_spec(machinery.BuiltinImporter.find_spec("gc"))  # an import would be one of those
    any_dict = {0: 0}
    iterators = [type(iter(view)) for view in (any_dict.keys(), any_dict.values(), any_dict.items())]
    return any(type(holder) is kind for holder in gc.get_referrers(sys.modules) for kind in iterators)


def _import_package() -> None:
    spec = sys.modules["_frozen_importlib_external"].spec_from_file_location(
        "caulk", os.path.join(_PACKAGE, "__init__.py")
    )
    module = sys.modules["_frozen_importlib"].module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.setdefault("caulk", module)
