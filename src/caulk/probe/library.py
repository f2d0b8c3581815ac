"""What a file in `libraries` can declare about its library."""

from __future__ import annotations

from caulk.native import _core
from caulk.probe import peek

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # (env, what step returned, episodes known to have ended) -> (steps, episodes, resets that the next step holds)
    Reader = Callable[[Any, Any, int], tuple[int, int, int]]

RESET, STEP, VECTOR_STEP, READ_STEP, RENDER, CLOSE, NOTIFY = range(7)  # as in native/clock.c

# What a reader catches. Anything else comes from a signal handler of the program's, and must reach it.
READING_ERRORS = (AttributeError, LookupError, TypeError, ValueError, RuntimeError)

_bounds: list[str] = []


def accessors(library: str, **table: Any) -> None:
    """Tells the census how to size a library's objects. An accessor must be written in C."""
    _core.tables[library] = table


def bounded(container: str, capacity: str) -> None:
    """An attribute named `container` never has more items than the attribute `capacity` beside it says."""
    _bounds.append(f"bounded {container} {capacity}")
    _core.tell(_bounds[-1])


def declare_again() -> None:
    """To a new supervisor."""
    for message in _bounds:
        _core.tell(message)


def classes(table: str, *members: type) -> None:
    """Has the census count instances: of "envs" that are no "wrappers", and of "handles" to what the kernel limits."""
    _core.tables.setdefault(table, {}).update({f"{cls.__module__}.{cls.__name__}": cls for cls in members})


def after_each_call(owner: Any, name: str, notify: Callable[..., None]) -> None:
    """Calls `notify` with the positional arguments, each time that a class's or a module's function returns."""
    setattr(owner, name, _core.Counter(vars(owner)[name], NOTIFY, notify))


def after_first_call(owner: Any, name: str, notify: Callable[[], None]) -> None:
    original = vars(owner)[name]

    def once(*arguments: Any) -> None:
        if vars(owner)[name] is stand_in:
            setattr(owner, name, original)
            notify()

    stand_in = _core.Counter(original, NOTIFY, once)
    setattr(owner, name, stand_in)


def event(kind: str, stack: int | None = None, /, **facts: Any) -> None:
    """Tells the supervisor of something that happened at `stack`, which by default is this thread's."""
    from _json import encode_basestring_ascii as quote  # importing json would take as long as the rest of the probe

    def encode(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{quote(key)}:{encode(part)}" for key, part in value.items()) + "}"
        return quote(value[:200]) if isinstance(value, str) else "null" if value is None else repr(value).lower()

    _core.event(kind, _core.stack_number() if stack is None else stack, encode(facts))


def workers(file: str, *functions: str) -> None:
    """Steps taken under these functions are counted by the parent process too."""
    _core.tables.setdefault("workers", {}).update(dict.fromkeys(functions, file))


def count_calls(base: type, reader: Reader | None = None, relays: tuple[str, ...] = (), **roles: int) -> None:
    """Counts calls of these methods, on `base` and on every class that derives from it from now on.

    `relays` are the full names of methods that only pass the call on to another. Leaving them alone saves time."""

    def wrap(cls: type) -> None:
        for name, role in roles.items():
            # A mixin's method is wrapped where it is defined, or super() would find things in another order.
            owner = next((owner for owner in cls.__mro__ if name in vars(owner)), cls)
            method: Any = vars(owner).get(name)
            if type(method) is type(wrap) and f"{method.__module__}.{method.__qualname__}" not in relays:
                type.__setattr__(owner, name, _core.Counter(method, role, reader))

    previous = vars(base).get("__init_subclass__")

    def init_subclass(cls: type, /, **keywords: Any) -> None:
        if previous:
            previous.__get__(None, cls)(**keywords)
        else:
            super(base, cls).__init_subclass__(**keywords)  # type: ignore[arg-type]
        wrap(cls)

    waiting = [base]
    while waiting:
        wrap(waiting[-1])
        waiting += type.__subclasses__(waiting.pop())
    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment, method-assign]


def count_flags(env: Any, result: Any) -> int:
    """The number of envs in a vector step's result, whatever kind of array it uses."""
    try:
        base = next((base for base in (tuple, list) if issubclass(type(result), base)), None)
        count = peek.length(base.__getitem__(result, 2)) if base else None
    except READING_ERRORS:
        return 0
    count = peek.attribute(env, "num_envs") if count is None else count
    return count if type(count) is int else 0
