"""Gathers the frameworks' own figures for their GPUs, just before each census.

A reader is added only once its framework has started by itself, so the probe never starts one.
"""

from __future__ import annotations

from caulk.faults import described
from caulk.native import _core
from caulk.probe import cuda, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_readers: dict[str, Callable[[], list[dict[str, Any]]]] = {}
_cards: dict[int, dict[str, Any]] = {}
exit_hooks: list[Callable[[], None]] = []


def add_reader(framework: str, reader: Callable[[], list[dict[str, Any]]]) -> None:
    """Adds a framework's reader of its pools.

    For each GPU it gives the ordinal, and what it knows of pool, in_use, peak, limit, requested and allocations.
    """
    _readers[framework] = reader
    expect_some()


def expect_some() -> None:
    """Has the census size the arrays that are on a GPU."""
    _core.tables["devices"] = {"read": _read}


def forget() -> None:
    """Drops the readers in a forked child, which cannot use its parent's GPU."""
    _readers.clear()
    exit_hooks.clear()
    _core.tables.pop("devices", None)


def on_exit() -> None:
    for hook in exit_hooks:
        hook()


def _read() -> tuple[str, int, bool]:
    """Reads every framework's pools, and returns the fields of `struct device_report` in native/hooks/hooks.h."""
    pools = []
    for framework, reader in list(_readers.items()):
        try:
            for pool in reader():
                if "ordinal" not in pool:  # Ray's object store
                    pools.append({"framework": framework, **pool})
                    continue
                if pool["ordinal"] not in _cards:
                    _cards[pool["ordinal"]] = cuda.identify(pool["ordinal"])
                pools.append({"framework": framework, **_cards[pool["ordinal"]], **pool})
        except library.own_errors() as error:
            del _readers[framework]
            _core.tell(f"problem The memory pools of this version of {framework} cannot be read ({described(error)}).")
    if not pools:
        return "[]", 0, False
    import json  # the framework has loaded it

    return json.dumps(pools), sum(pool.get("requested", pool.get("in_use", 0)) for pool in pools), True
