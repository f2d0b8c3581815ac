"""Scopes: what one owns is closed and let go when it ends."""

import contextvars
import sys
from types import TracebackType
from typing import Any, TypeVar

from caulk.remedy.holders import HolderPath, Trace
from caulk.remedy.scopes import force as forcing
from caulk.remedy.scopes import openings, ownership, runners, survivors
from caulk.remedy.scopes.openings import FEWEST_TOLD, Opening
from caulk.remedy.scopes.strict import Baseline

_Thing = TypeVar("_Thing")

# The scope that was entered last. It may have been closed since: leaving does not reset it, which spares a write and
# is right also when a generator ends out of order.
_latest: "contextvars.ContextVar[scope | None]" = contextvars.ContextVar("caulk.scope", default=None)


class scope:  # diagnosis/causes/scopes.py knows it by this name, and by `_owned`
    """Owns arrays and things to close, until its `with` block ends or `close()` is called.

    `strict` raises at the end if arrays that were made inside, and not kept, are still alive. `force` takes memory back
    from under other references, where later use then raises.
    """

    __slots__ = (
        *("_owned", "_within", "_kept", "_children", "_parent", "_outer", "_opening", "_runner", "_force"),
        *("_hooks", "_baseline", "_is_closed", "_is_entered", "_number", "_count_to_tell", "_left", "__weakref__"),
    )

    def __init__(self, *, strict: bool = False, force: bool = False) -> None:
        self._is_closed = True  # for __del__, until all is in place
        self._baseline: Baseline | None = Baseline() if strict else None
        frame = sys._getframe(1)
        opening = self._opening = openings.by_place.get((id(frame.f_code), frame.f_lasti)) or Opening(frame)
        self._number = opening.opened = opening.opened + 1
        opening.unclosed += 1
        if opening.unclosed >= opening.unclosed_to_tell:
            opening.locate()
            opening.tell_unclosed()
        self._owned: dict[int, Any] = {}
        self._within: dict[int, int] = {}  # the container that each nested thing came in, by addresses
        self._kept: dict[int, Any] = {}
        self._children: dict[int, scope] = {}
        self._force, self._count_to_tell = force, FEWEST_TOLD
        self._left: tuple[list[Trace], list[int]] | None = None
        self._hooks = forcing.count_hooks() if force else forcing.hooks_entered
        runner = self._runner = runners.enter(frame)
        outer = _latest.get()
        while outer and outer._is_closed:
            outer = outer._outer
        self._outer: scope | None = outer
        while outer and (outer._is_closed or not runners.encloses(outer._runner, runner)):
            outer = outer._outer
        self._parent: scope | None = outer
        if self._parent:
            self._parent._children[id(self)] = self
        self._is_closed = self._is_entered = False

    def __enter__(self) -> "scope":
        if self._is_entered or self._is_closed:
            raise RuntimeError("a scope is entered only once: make a new one with caulk.scope()")
        self._is_entered = True
        _latest.set(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        self._close(self._force, reports=kind is None)  # an error's traceback holds everything, and matters more

    def own(self, thing: _Thing) -> _Thing:
        """Takes ownership of `thing`, and returns it.

        It may be an array, a TensorDict, a torch module, anything with close() or shutdown(), or a container of them.
        """
        self._check_is_open("own")
        ownership.check(thing)
        self._kept.pop(id(thing), None)
        self._owned[id(thing)] = thing
        if ownership.is_container(thing):
            self._within.update(dict.fromkeys((*ownership.unpack([thing])[0], id(thing)), id(thing)))
        forcing.count_hooks()
        if len(self._owned) >= self._count_to_tell:
            self._count_to_tell = self._opening.tell_count("owns", self._number, len(self._owned))
        return thing

    def keep(self, thing: _Thing) -> _Thing:
        """Lets a result outlive this scope. The parent owns it from now on; with no parent, the caller does."""
        self._check_is_open("keep")
        self._owned.pop(id(thing), None)
        self._kept[id(thing)] = thing
        if self._parent and ownership.can_be_owned(thing):
            self._parent.own(thing)
        return thing

    def close(self, *, force: bool | None = None) -> None:
        """Closes its child scopes, then releases what it owns, the newest first. A second call does nothing."""
        self._close(self._force if force is None else force, reports=True)

    @property
    def survivors(self) -> list[HolderPath]:
        """After the end: what it owned that is still alive now, each with its holder path."""
        if not self._is_closed:
            raise RuntimeError("a scope has survivors only once it is closed: ask after the `with` block")
        return survivors.still_alive(*self._left) if self._left else []

    def __reduce__(self) -> Any:
        raise TypeError("a scope cannot be copied or pickled: leave it out of what is saved")

    def __repr__(self) -> str:
        state = "closed" if self._is_closed else f"owns {len(self._owned)}"
        return f"<caulk.scope from {self._opening.file}:{self._opening.line}, {state}>"

    def __del__(self) -> None:
        """Warns if it was never closed. It closes nothing: what it owned may well be in use."""
        if not self._is_closed and not sys.is_finalizing():
            self._opening.tell_left_open()
            self._opening.warn("this scope was never closed: open it in a `with` statement", ResourceWarning)

    def _check_is_open(self, method: str) -> None:
        if self._is_closed:
            raise RuntimeError(f"this scope is closed: call {method}() inside its `with` block")

    def _close(self, force: bool, reports: bool) -> None:
        if self._is_closed:
            return
        if self._children or self._owned or self._baseline:
            return self._close_and_release(force, reports)
        self._end()

    def _end(self) -> None:
        self._is_closed = True
        self._opening.note_closed()
        if self._runner[2]:
            runners.leave(self._runner)
        self._kept.clear()
        self._within.clear()
        if self._parent:
            self._parent._children.pop(id(self), None)
        self._parent = None

    def _owns(self, address: int) -> bool:
        container = self._owned.get(self._within.get(address, 0))
        return address in self._owned or (container is not None and address in ownership.unpack([container])[0])

    def _containers(self) -> list[Any]:
        return [self._owned[address] for address in set(self._within.values()) if address in self._owned]

    def _ancestors(self) -> "list[scope]":
        found, parent = [], self._parent
        while parent:
            found.append(parent)
            parent = parent._parent
        return found

    def _close_and_release(self, force: bool, reports: bool) -> None:
        errors: list[BaseException] = []
        self._close_descendants(force, reports, errors)
        kept, above, baseline = list(self._kept.values()), self._ancestors(), self._baseline
        self._baseline = None
        self._end()
        claims = ownership.Claims(
            kept,
            owned_above=lambda address: any(parent._owns(address) for parent in above),
            containers_above=lambda: [container for parent in above for container in parent._containers()],
            hand_up=above[0].own if above else None,
        )
        tensors_too = forcing.count_hooks() == self._hooks
        self._left = ownership.release(self._owned, claims, force, tensors_too, errors)
        del claims
        if errors:
            _raise_all(errors)
        if reports and baseline:
            baseline.check(kept, [parent._owned for parent in above], self._opening)
        del kept
        if reports and self._left[0]:
            survivors.warn_of_strays(*self._left, self._opening)

    def _close_descendants(self, force: bool, reports: bool, errors: list[BaseException]) -> None:
        """Closes the scopes inside this one, the innermost first.

        It does not recurse, since scopes that were entered and never left make a long chain.
        """
        descendants, waiting = [], list(self._children.values())[::-1]
        while waiting:
            descendants.append(waiting.pop())
            waiting += list(descendants[-1]._children.values())[::-1]
        for descendant in reversed(descendants):
            try:
                descendant._close(force or descendant._force, reports)
            except BaseException as error:
                errors.append(error)


def _raise_all(errors: list[BaseException]) -> None:
    """Raises the last error, with each earlier one as the context of the next, as nested `with` statements would."""
    for earlier, later in zip(errors, errors[1:], strict=False):
        if later is not earlier:
            later.__context__ = earlier
    context = errors[-1].__context__
    try:
        raise errors[-1]
    finally:
        errors[-1].__context__ = context
        errors.clear()
