"""Ray: its daemons keep their allocator, a worker tells what it runs, and a census finds what pins the object store."""

from __future__ import annotations

import os
import sys
import time

from caulk import native
from caulk.native import _core
from caulk.probe import devices, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    Stack = tuple[tuple[str, int, str, int], ...]

_LEAST_SIZE = 4096  # smaller objects are not worth a row
_LEAST_STORED = 100_000  # a smaller result comes in a message, and not through the store
_MOST_OBJECTS = 50_000
_MOST_TASKS = 3

_made_at: dict[str, Stack] = {}  # by an object's id
_read_at: dict[int, tuple[str, int, Stack]] = {}  # by address in the store: the id and size of what was last there
_stacks: dict[Stack, Stack] = {}
_tasks: list[str] = []
_actor: list[str] = []  # its role until its first call, and then ""
_next_census_check = 0.0


def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function with `wrapper`, which is called with the function and its arguments."""
    import functools

    function = vars(owner)[name]
    setattr(owner, name, functools.wraps(function)(lambda *given, **named: wrapper(function, *given, **named)))


def _start_daemon(start: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    """Starts one of Ray's daemons without the sampler.

    Ray gives its daemons jemalloc only if nothing is preloaded. boot puts the sampler back for their workers.
    """
    preloads = os.environ.get("LD_PRELOAD", "")
    ours = [entry for entry in preloads.split(":") if native.is_ours(entry)]
    if not ours:
        return start(*given, **named)
    os.environ[native.RAY_VARIABLE] = ":".join(ours)
    del os.environ["LD_PRELOAD"]
    if theirs := ":".join(entry for entry in preloads.split(":") if entry not in ours):
        os.environ["LD_PRELOAD"] = theirs
    try:
        return start(*given, **named)
    finally:
        os.environ["LD_PRELOAD"] = preloads
        os.environ.pop(native.RAY_VARIABLE, None)


def _user_stack() -> Stack:
    frame: FrameType | None = sys._getframe()
    while frame and not _core.is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    stack = ((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, 1),) if frame else ()
    return _stacks.setdefault(stack, stack)


def _make(make: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    made = make(*given, **named)
    if _core.is_running() and (stack := _user_stack()):
        if len(_made_at) >= 2 * _MOST_OBJECTS:  # no census has come to clear out the dead
            _made_at.clear()
        for reference in made if type(made) is list else (made,):
            if type(reference) is sys.modules["ray._raylet"].ObjectRef:
                _made_at[reference.hex()] = stack
    return made


def _on_read(context: Any, data: Any = None, metadata: Any = None, reference: Any = None, *rest: Any) -> None:
    if type(data) is sys.modules["ray._raylet"].Buffer and data.size >= _LEAST_STORED and reference is not None:
        if len(_read_at) >= _MOST_OBJECTS:
            _read_at.clear()
        _read_at.pop(address := _core.address_of(data), None)
        _read_at[address] = reference.hex(), data.size, _user_stack()


def _forget_overwritten() -> None:
    """Drops the earlier of any two objects that were read from overlapping places, since it is gone."""
    kept: list[tuple[int, int, int]] = []
    for start, end, age in sorted((at, at + read[1], age) for age, (at, read) in enumerate(list(_read_at.items()))):
        if kept and start < kept[-1][1] and age < kept[-1][2]:
            _read_at.pop(start, None)
            continue
        if kept and start < kept[-1][1]:
            _read_at.pop(kept.pop()[0], None)
        kept.append((start, end, age))


def _on_task(manager: Any, job: Any = None, task: Any = None) -> None:
    if _actor == [""] or task is None:
        return
    if _actor:  # by its first call, an actor knows its name
        worker = sys.modules["ray._private.worker"].global_worker
        name = worker.core_worker.get_actor_name() or worker.actor_id.hex()[:8]
        library.event("role", role=_actor.pop(), name=name.decode(errors="replace") if type(name) is bytes else name)
        _actor.append("")
    elif task.function_name not in _tasks and len(_tasks) < _MOST_TASKS:
        _tasks.append(task.function_name)
        library.event("role", role=f"task {' or '.join(sorted(_tasks))}", name="")


def _on_write(*arguments: Any) -> None:
    """Takes a census when an object is serialized, if one is due.

    A driver mostly waits, and a threaded actor's main thread runs no Python, so neither would take one otherwise.
    """
    core = getattr(sys.modules["ray._private.worker"].global_worker, "core_worker", None)
    if not _actor or (core and _actor == [""] and not core.current_actor_is_asyncio()):
        _core.census_if_due()


def _on_coroutine(coroutine: Any = None, loop: Any = None) -> None:
    """Has an async actor's event loop take a census, if one is due.

    The actor's calls arrive on a fiber, whose stack is too small for one, but its loop has a thread.
    """
    global _next_census_check
    if _actor == [""] and loop is not None and time.monotonic() >= _next_census_check:
        _next_census_check = time.monotonic() + 0.05
        loop.call_soon_threadsafe(_core.census_if_due)


def _on_actor(manager: Any, job: Any = None, creation: Any = None) -> None:
    if creation is not None:
        _actor[:] = [f"actor {creation.class_name.rpartition('.')[2]}"]
        library.after_each_call(sys.modules["asyncio"], "run_coroutine_threadsafe", _on_coroutine)


def _number(name: str) -> int:
    """A number for an object's id, which is the same in every census and like no address."""
    return hash(name) % 2**60 + 2**60


def _store_ranges() -> tuple[tuple[int, int], ...]:
    with open("/proc/self/maps", "rb") as maps:
        spans = [line.split()[0].split(b"-") for line in maps if b"/plasma" in line]
    return tuple((int(start, 16), int(end, 16)) for start, end in spans)


def _pins() -> list[dict[str, Any]]:
    """The objects that this process may pin. The census finds who refers to each, and the supervisor joins the two."""
    ray, worker = sys.modules["ray._raylet"], sys.modules["ray._private.worker"].global_worker
    if not (core := getattr(worker, "core_worker", None)) or not worker.connected:
        _core.tables.pop("ray", None)
        return []
    alive = [os.fsdecode(name) for name, counts in core.get_all_reference_counts().items() if counts["local"]]
    for name in _made_at.keys() - set(alive):
        _made_at.pop(name, None)
    places = core.get_local_object_locations([ray.ObjectRef(bytes.fromhex(name)) for name in alive[:_MOST_OBJECTS]])
    sizes = {ref.hex(): place["object_size"] or 0 for ref, place in places.items() if place["node_ids"]}
    known: dict[str, list[Any]] = {
        name: [size, _made_at.get(name, ()), 0] for name, size in sizes.items() if size >= _LEAST_SIZE
    }
    _forget_overwritten()
    for address, (name, size, stack) in list(_read_at.items()):
        known.setdefault(name, [size, stack, 0])[2] = address
    numbers = {stack: number for number, stack in enumerate(((), *filter(None, list(_stacks))))}
    _core.tables["ray"] = {
        "type": ray.ObjectRef,
        "name_of": ray.ObjectRef.hex,
        "objects": {name: (_number(name), size) for name, (size, _, _) in known.items()},
        "ranges": _store_ranges(),
    }
    with open("/proc/self/status", "rb") as status:
        touched = sum(1024 * int(line.split()[1]) for line in status if line.startswith(b"RssShmem"))
    objects = [(_number(name), size, numbers.get(stack, 0), address) for name, (size, stack, address) in known.items()]
    return [{"objects": objects, "stacks": list(numbers)[1:], "touched": touched}]


def _worker(module: Any) -> None:
    def joined(*arguments: Any) -> None:
        library.event("in-ray")
        devices.add_reader("ray", _pins)
        if _core.is_running():  # Ray takes seconds to start, and has used up the early censuses
            _core.start_afresh()

    _around(module.Worker, "put_object", _make)
    library.after_each_call(module, "connect", joined)
    if module.global_worker.connected:
        joined()


def _functions(module: Any) -> None:
    library.after_each_call(module.FunctionActorManager, "get_execution_info", _on_task)
    library.after_each_call(module.FunctionActorManager, "load_actor_class", _on_actor)


def _serialization(module: Any) -> None:
    library.after_each_call(module.SerializationContext, "_deserialize_object", _on_read)
    library.after_each_call(module.SerializationContext, "serialize", _on_write)


HOOKS = {
    "ray._private.services": lambda module: _around(module, "start_ray_process", _start_daemon),
    "ray._private.worker": _worker,
    "ray._private.function_manager": _functions,
    "ray._private.serialization": _serialization,
    "ray.remote_function": lambda module: _around(module.RemoteFunction, "_remote", _make),
    "ray.actor": lambda module: _around(module.ActorHandle, "_actor_method_call", _make),
}
