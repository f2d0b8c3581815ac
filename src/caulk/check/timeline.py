"""Follows a script's steps in the order of execution, through its own imports and functions.

It keeps only what has happened on every path to the point that it has reached.
"""

import ast
from dataclasses import dataclass, field

from caulk.check.environ import Write
from caulk.check.module import Module, Scope
from caulk.check.steps import Choice, Event, IfMain, Launch, Repeat, Step, Steps

Past = dict[tuple[str, str], Event]  # by (what, reader)


@dataclass
class Moment:
    """A setting is assigned."""

    write: Write
    past: Past
    is_repeat: bool  # on the second pass of a loop
    script: Module  # the one that was started
    launches: set[Launch] = field(default_factory=set)  # those that may follow


class Trace:
    """One run of a script, or of a function on its own."""

    def __init__(self, steps: Steps, start: Scope) -> None:
        self.moments: list[Moment] = []
        self._steps, self._start = steps, start
        self._imported: dict[Module, Past] = {start.module: {}}  # what each import brings about
        self._called: dict[object, Past | None] = {}
        self._running: set[Scope] = set()
        self._returns: list[Past] = []
        self._breaks: list[Past] = []
        self._is_repeat = False
        if steps.leads_to_a_write(start):
            self._run(start, {})

    def _run(self, scope: Scope, past: Past) -> Past | None:
        """Follows a scope's steps, and returns what has happened by its end, or None if it never returns."""
        outer, self._returns = self._returns, []
        self._running.add(scope)
        after = _common([self._follow(self._steps.of(scope), past, scope), *self._returns])
        self._running.remove(scope)
        self._returns = outer
        return after

    def _follow(self, steps: list[Step], past: Past, scope: Scope) -> Past | None:
        for step in steps:
            if (after := self._take(step, past, scope)) is None:
                return None
            past = after
        return past

    def _take(self, step: Step, past: Past, scope: Scope) -> Past | None:
        match step:
            case Module():
                if step not in self._imported:
                    self._imported[step] = {}  # in a cycle, Python hands out the unfinished module
                    after = self._run(step.top, past) or past
                    self._imported[step] = {key: event for key, event in after.items() if key not in past}
                return self._imported[step] | past
            case Event():
                return {(step.what, reader): step for reader in step.readers} | past
            case Write():
                self.moments.append(Moment(step, past, self._is_repeat, self._start.module))
            case Launch():
                for moment in self.moments:
                    moment.launches.add(step)
            case Scope() if step not in self._running:
                key = step, frozenset(past), len({moment.write for moment in self.moments}), self._is_repeat
                if key not in self._called:
                    self._called[key] = self._run(step, past)
                return (self._called[key] or {}) | past  # an abstract method raises, but its override does not
            case Choice():
                return _common([self._follow(branch, past, scope) for branch in step.branches])
            case IfMain():
                return self._follow(step.script if scope.module is self._start.module else step.imported, past, scope)
            case Repeat():
                return self._repeat(step, past, scope)
            case ast.Return():
                self._returns.append(past)
                return None
            case ast.Break() | ast.Continue():
                self._breaks.append(past)
                return None
            case ast.Raise():
                return None
        return past

    def _repeat(self, loop: Repeat, past: Past, scope: Scope) -> Past | None:
        outer, self._breaks, count = self._breaks, [], len(self.moments)
        once = self._follow(loop.body, past, scope)
        after = _common([once, *self._breaks]) if loop.at_least_once else past
        if once is not None and len(self.moments) > count and not self._is_repeat:
            self._is_repeat = True
            self._follow(loop.body, once, scope)
            self._is_repeat = False
        self._breaks = outer
        return after


def _common(pasts: list[Past | None]) -> Past | None:
    """What has happened on every path that goes on."""
    live = [past for past in pasts if past is not None]
    return {key: event for key, event in live[0].items() if all(key in past for past in live)} if live else None
