"""One file a kind. A rule is made once for a check, and is asked about each file in turn."""

from collections.abc import Callable, Iterator
from typing import Protocol

from caulk.check.finding import Trap
from caulk.check.module import Module
from caulk.check.names import Names
from caulk.check.rules.autograd import Autograd
from caulk.check.rules.late_setting import LateSetting
from caulk.check.rules.recompile import Recompile
from caulk.check.rules.shadowed_import import ShadowedImport
from caulk.check.rules.wasted_cleanup import WastedCleanup


class Rule(Protocol):
    def find(self, module: Module) -> Iterator[Trap]: ...


RULES: tuple[Callable[[Names], Rule], ...] = (LateSetting, ShadowedImport, WastedCleanup, Recompile, Autograd)
