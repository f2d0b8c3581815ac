"""What a file in `libraries` can declare about its library."""

from __future__ import annotations

import sys
from _json import encode_basestring_ascii as quote  # importing json would take as long as the rest of the probe

from caulk.faults import described
from caulk.native import _core
from caulk.probe import peek

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # (env, what step returned, episodes known to have ended) -> (steps, episodes, resets that the next step holds)
    Reader = Callable[[Any, Any, int], tuple[int, int, int]]

# As in native/hooks/clock.c: what a function does, and what an env's `step` returns.
RESET, STEP, RENDER, CLOSE, UPDATE, MANUAL_STEP, EAGER_UPDATE = range(7)
ONE_ENV, VECTOR, OTHER = range(3)

_MOST_IN_A_STEP = 2**32

_bounds: list[str] = []
_greetings: list[Callable[[], None]] = []
_families: list[Callable[[], None]] = []
_batch_readers: dict[type, Reader] = {}


def own_errors() -> tuple[type[Exception], ...]:
    """For `except own_errors():`, which catches the probe's errors and lets those of a signal handler go on."""
    return () if _core.is_programs_error(sys.exc_info()[1]) else (Exception,)


def accessors(library: str, **table: Any) -> None:
    """Tells the census how to size a library's objects. An accessor must not wait, warn or run Python."""
    _core.tables[library] = table


def bounded(container: str, capacity: str) -> None:
    """Declares that an attribute named `container` never has more items than the attribute `capacity` beside it."""
    _bounds.append(f"bounded {container} {capacity}")
    _core.tell(_bounds[-1])


def gauge(reading: str, end: str) -> None:
    """Declares that all that an object holds grows in step with its attribute `reading`, which stops at `end`."""
    _bounds.append(f"bounded {reading} {end} gauge")
    _core.tell(_bounds[-1])


def for_each_supervisor(tell: Callable[[], None]) -> None:
    """Calls `tell` now, and again whenever the probe is started anew."""
    _greetings.append(tell)
    tell()


def declare_again() -> None:
    """Repeats what has been declared, for a new supervisor or a leak test's log."""
    for message in _bounds:
        _core.tell(message)
    for tell in _greetings:
        tell()


def classes(table: str, *members: type) -> None:
    """Has the census count instances: of "envs" that are no "wrappers", and of "handles" to what the kernel limits."""
    _core.tables.setdefault(table, {}).update({f"{cls.__module__}.{cls.__name__}": cls for cls in members})


def after_each_call(owner: Any, name: str, notify: Callable[..., None]) -> None:
    """Calls `notify` with the positional arguments, each time that a class's or a module's function returns."""
    _core.swap(owner, name, _core.with_listener(vars(owner)[name], notify))


def after_first_call(owner: Any, name: str, notify: Callable[[], None]) -> None:
    waiting = [notify]

    def once(*arguments: Any) -> None:
        if waiting:
            waiting.pop()()

    after_each_call(owner, name, once)


def event(kind: str, stack: int | None = None, /, **facts: Any) -> None:
    """Tells the supervisor of something that happened at `stack`, which by default is this thread's."""

    def encode(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{quote(key)}:{encode(part)}" for key, part in value.items()) + "}"
        return quote(value[:200]) if isinstance(value, str) else "null" if value is None else repr(value).lower()

    _core.event(kind, _core.stack_number() if stack is None else stack, encode(facts))


def workers(file: str, *functions: str) -> None:
    """Declares a vector env's worker functions. Steps taken under them are counted by the parent process too."""
    for function in functions:
        _core.tables.setdefault("workers", {}).setdefault(function, []).append(file)


def count_calls(
    base: type, result: int = OTHER, reader: Reader | None = None, relays: tuple[str, ...] = (), **roles: int
) -> None:
    """Counts calls of these methods, on `base` and on every class that derives from it from now on.

    `relays` are the full names of methods that only pass the call on to another. Leaving them alone saves time."""

    def intercept(cls: type) -> None:
        for name, role in roles.items():
            method: Any = peek.of_class(cls, name)
            if type(method) is type(intercept) and f"{method.__module__}.{method.__qualname__}" not in relays:
                _core.count_calls(method, role)

    _core.add_family(base, result, reader)
    if result == VECTOR and reader:
        batches(base, reader)
    previous = vars(base).get("__init_subclass__")

    def init_subclass(cls: type, /, **keywords: Any) -> None:
        if previous:
            previous.__get__(None, cls)(**keywords)
        else:
            super(base, cls).__init_subclass__(**keywords)  # type: ignore[arg-type]
        intercept(cls)

    def intercept_family() -> None:
        waiting = [base]
        while waiting:
            intercept(waiting[-1])
            waiting += type.__subclasses__(waiting.pop())

    intercept_family()
    _families.append(intercept_family)
    _core.swap(base, "__init_subclass__", classmethod(init_subclass))


def catch_up() -> None:
    """Counts calls on the classes that were made while the hooks were off."""
    for intercept_family in _families:
        intercept_family()


def count_steps(
    base: type, read: Callable[[Any, Any], tuple[int, int]], /, *, methods: tuple[str, ...] = ("step",)
) -> None:
    """What `caulk.count_steps` does under a probe. It trusts `read` neither to return nor to give counts."""
    if not peek.is_written_in_python(base):
        raise TypeError("caulk.count_steps() takes a class that is written in Python")
    name = vars(type)["__name__"].__get__(base)
    told: list[bool] = []

    def reader(env: Any, result: Any, ended: int) -> tuple[int, int, int]:
        try:
            steps, episodes = read(env, result)
            if type(steps) is not int or type(episodes) is not int:
                (steps,), (episodes,) = peek.integers(steps), peek.integers(episodes)
            if not (0 <= steps <= _MOST_IN_A_STEP and 0 <= episodes <= _MOST_IN_A_STEP):
                raise ValueError("these are no counts")
        except BaseException as error:
            if is_signalled(error) or _may_be_from_another_thread(error):
                raise
            if not told:
                told.append(True)
                _core.tell(f"problem The reader of {name}'s steps failed ({described(error)}), so steps are missing.")
            return 0, 0, 0
        return steps, episodes, 0

    count_calls(
        base, OTHER, reader, (), **{"reset": RESET, "render": RENDER, "close": CLOSE} | dict.fromkeys(methods, STEP)
    )


def is_signalled(error: BaseException) -> bool:
    """Whether a signal handler of the program's raised it, or it is a Ctrl-C."""
    stand_in = RuntimeError("only its traceback counts").with_traceback(error.__traceback__)
    return issubclass(type(error), KeyboardInterrupt) or _core.is_programs_error(stand_in)


def _may_be_from_another_thread(error: BaseException) -> bool:
    """Whether it is as a timeout library would set it: with no arguments, and where there is no `raise`."""
    link = error.__traceback__
    while link and link.tb_next:
        link = link.tb_next
    if error.args or not link or type(error) in (StopIteration, MemoryError):
        return False
    return link.tb_frame.f_code.co_code[link.tb_lasti] != _raises.__code__.co_code[-2]


def _raises() -> None:
    raise  # its last instruction has the opcode, which differs between versions of Python


def batches(base: type, reader: Reader) -> None:
    """Declares envs that step a batch, and how to read their step when a wrapper for one env passes it on."""
    _batch_readers[base] = reader


def batch_reader(env: Any) -> Reader | None:
    """The reader that `batches` has declared for the env's nearest base."""
    return next(
        (reader for base in peek.bases(type(env)) for known, reader in _batch_readers.items() if base is known), None
    )


def count_ended(result: Any) -> int:
    """The number of envs whose episode ended in a vector step's result, if its flags are NumPy's or in lists."""
    first = peek.integers(peek.item(result, 2))
    second = peek.integers(peek.item(result, 3)) if peek.item(result, 4) is not None else first
    return sum(map(any, zip(first, second, strict=False)))


def count_flags(env: Any, result: Any) -> int:
    """The number of envs in a vector step's result, whatever kind of array it uses."""
    try:
        base = next((base for base in (tuple, list) if issubclass(type(result), base)), None)
        count = peek.length(base.__getitem__(result, 2)) if base else None
    except own_errors():
        return 0
    count = peek.attribute(env, "num_envs") if count is None else count
    return count if type(count) is int else 0
