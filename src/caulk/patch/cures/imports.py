"""Removes an import that a later one replaces. A run does not show these, so they are read from the source."""

import ast
from collections.abc import Iterator

from caulk.check.rules.shadowed_import import ShadowedImport
from caulk.patch.mend import Mend
from caulk.patch.program import Program, place
from caulk.patch.removal import remove_alias


def remove_shadowed_imports(program: Program) -> Iterator[tuple[str, Mend]]:
    """Each with its place. A name that came with a star has no import of its own to remove."""
    for module in program.modules:
        for first, trap in ShadowedImport(program.names).replaced(module):
            if not trap.is_silenced and first.name != "*" and not _is_for_its_effect(first):
                account = f"This import of {trap.subject} is removed. {trap.message}"
                yield place(module, first), Mend(remove_alias(program, module, first), account)


def _is_for_its_effect(alias: ast.alias) -> bool:
    """Whether it loads a submodule, as `import gym.envs` does, besides binding a name."""
    return "." in alias.name and not alias.asname
