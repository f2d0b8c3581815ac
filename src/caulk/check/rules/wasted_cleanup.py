"""A full collection, or the emptying of a cache, at every step or episode."""

import ast
from collections.abc import Iterator

from caulk.check.finding import Trap
from caulk.check.libraries import CLEANUPS
from caulk.check.loops import EPISODE, STEP, Loops
from caulk.check.module import Module
from caulk.check.names import Names
from caulk.diagnosis.verdict import WASTE

_OLDEST_GENERATION = 2
_COSTS = {
    "collect": "It walks every object in the process, and frees only reference cycles.",
    "empty_cache": "It frees no tensor, and the next step asks the driver for the same memory again.",
    "clear_caches": "Every jitted function is then compiled again.",
}
_FIX = "Remove it, or call it once between runs; if memory grows without it, `caulk run` finds the cause."


class WastedCleanup:
    def __init__(self, names: Names) -> None:
        self._names, self._loops = names, Loops(names)

    def find(self, module: Module) -> Iterator[Trap]:
        for loop in self._loops.of(module):
            for region in self._loops.repeated(loop):
                home = region.scope.module
                for call in region.calls:
                    name = self._names.dotted(home, call.func)
                    if not CLEANUPS.fullmatch(name) or self._is_cheap(home, call):
                        continue
                    if self._loops.is_usual(region, call) and (kind := self._loops.kind(loop)) in (STEP, EPISODE):
                        where = self._loops.describe(loop, kind, home)
                        where += f", through {region.scope.name}()" if region.through else ""
                        message = f"{name}() runs {where}. {_COSTS[name.rpartition('.')[2]]}"
                        yield Trap("wasted-cleanup", WASTE, home, call, name, message, _FIX)

    def _is_cheap(self, module: Module, call: ast.Call) -> bool:
        """Whether the call may be a partial collection.

        `gc.collect(0)` and `gc.collect(1)` look at young objects only.
        """
        arguments = (*call.args, *(keyword.value for keyword in call.keywords))
        return any(self._names.constant(module, argument) != _OLDEST_GENERATION for argument in arguments)
