"""Keeps pickles from earlier releases loadable, though the modules that they name have moved.

Python imports a package before it looks for the package's module in sys.modules. So a package puts its old names
there when it is imported, and needs no file for each and no import hook. tests/released/ has the pickles.

caulk.rl imports nothing else of caulk, so it has a table of its own, in rl/_old_names.py.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# A module of a released version: where it is now, and what pickles may name in it.
MOVED = {
    "caulk.diagnosis.chains": ("caulk.diagnosis.heap.retainers", "Chain"),
    "caulk.diagnosis.history": (
        "caulk.diagnosis.charts.model",
        "Branch History Holders Mark Outlook Series Stack Trace View",
    ),
    "caulk.diagnosis.holders": ("caulk.diagnosis.heap.tree", "Holder"),
    "caulk.remedy.scope": ("caulk.remedy.scopes.scope", "scope"),
    "caulk.workflows.flat": ("caulk.workflows.api.assert_flat", "assert_flat"),
    "caulk.workflows.monitor": ("caulk.workflows.api.monitor", "monitor"),
    "caulk.workflows.opened": ("caulk.workflows.api.open_run", "OpenedRun open_run"),
    "caulk.workflows.top": ("caulk.workflows.api.top", "Row Rows top"),
    "caulk.workflows.why": ("caulk.workflows.api.why", "expect_freed why"),
}


def register(package: str) -> None:
    """Makes the old names of one package's modules importable. That package's `__init__` calls it."""
    for old, (new, names) in MOVED.items():
        if old.rpartition(".")[0] == package:
            sys.modules[old] = _forwarder(old, new, names.split())


def _forwarder(old: str, new: str, names: list[str]) -> ModuleType:
    """A module that gets `names` from the new one, which it imports only then.

    It has no other attribute, since libraries call getattr on all that is in sys.modules.
    """

    def get(name: str) -> object:
        if name not in names:
            raise AttributeError(f"module {old!r} has no attribute {name!r}")
        return getattr(import_module(new), name)

    module = ModuleType(old)
    vars(module).update(__spec__=ModuleSpec(old, None), __getattr__=get)
    return module
