"""Scopes in this process: closing, keeping, survivors, strictness, threads and tasks."""

import asyncio
import contextlib
import dataclasses
import gc
import pickle
import socket
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import caulk

pytestmark = pytest.mark.filterwarnings("error")
STRAYS = []


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()
    STRAYS.clear()


class Resource:
    def __init__(self, log, name, error=None):
        self.log, self.name, self.error = log, name, error

    def close(self):
        self.log.append(self.name)
        if self.error:
            raise self.error


def test_children_close_first_and_then_the_newest():
    log = []
    with caulk.scope() as outer:
        outer.own(Resource(log, "first"))
        older, newer = caulk.scope(), caulk.scope()
        older.own(Resource(log, "older child"))
        newer.own(Resource(log, "newer child"))
        outer.own({"a": [Resource(log, "second"), 3, socket, Resource], "b": (Resource(log, "third"),)})
        with caulk.scope() as inner:
            inner.own(Resource(log, "inner"))
        assert log == ["inner"]
    assert log == ["inner", "newer child", "older child", "third", "second", "first"]
    outer.close()
    older.close()
    assert len(log) == 6


def test_all_is_closed_though_the_block_and_two_closers_raise():
    log = []
    with pytest.raises(KeyError) as caught, caulk.scope() as scope:
        scope.own([Resource(log, 1), Resource(log, 2, KeyError()), Resource(log, 3, OSError()), Resource(log, 4)])
        raise ZeroDivisionError
    assert log == [4, 3, 2, 1]
    assert isinstance(caught.value.__context__, OSError)
    assert isinstance(caught.value.__context__.__context__, ZeroDivisionError)


def test_blocks_own_error_comes_through_unchanged():
    with pytest.raises(ZeroDivisionError), caulk.scope(strict=True) as scope:
        STRAYS.append(scope.own(np.ones(3)))
        raise ZeroDivisionError


def test_real_closers():
    with caulk.scope() as scope:
        executor, connection = scope.own(ThreadPoolExecutor(1)), scope.own(socket.socket(socket.AF_UNIX))
        thread = executor.submit(threading.current_thread).result()
    assert not thread.is_alive() and connection.fileno() == -1


def test_what_is_owned_twice_is_closed_once_and_by_the_outer_scope():
    log = []
    with caulk.scope() as outer:
        shared = outer.own([Resource(log, "shared")])[0]
        with caulk.scope() as inner:
            own = inner.own(Resource(log, "own"))
            inner.own([own, own, shared])
        assert log == ["own"]
    assert log == ["own", "shared"]


def test_what_is_added_to_an_outer_scopes_container_is_the_outer_scopes():
    log = []
    with caulk.scope() as outer:
        pool = outer.own([0] * 1000)
        with caulk.scope() as inner:
            pool.append({"env": inner.own(Resource(log, "env"))})
        assert log == []
    assert log == ["env"]


def test_what_a_kept_object_refers_to_goes_to_the_parent():
    log = []
    with caulk.scope():
        with caulk.scope() as inner:
            wrapper = inner.keep(types.SimpleNamespace(env=inner.own(Resource(log, "env"))))
        assert log == []
        del wrapper
    assert log == ["env"]


def test_generators_scopes_are_apart_but_a_context_managers_is_not():
    log = []

    def episodes(name, count):
        with caulk.scope():
            for _ in range(count):
                with caulk.scope() as inner:
                    inner.keep(Resource(log, name))
                yield

    @contextlib.contextmanager
    def phase():
        with caulk.scope():
            yield

    short, long = episodes("short", 1), episodes("long", 2)
    next(short)
    with phase():
        with caulk.scope() as mine:
            mine.keep(Resource(log, "mine"))
            next(long)
            next(short, None)
        assert log == ["short"]
    assert log == ["short", "mine"] and list(long) == [None] and log[2:] == ["long", "long"]


def test_exit_drops_nested_arrays_and_those_added_later():
    @dataclasses.dataclass
    class Batch:
        obs: object

    with caulk.scope() as scope:
        frames = scope.own([])
        frames.append({"batch": Batch(np.ones(3))})
        frames.append(frames)
        alive = weakref.ref(frames[0]["batch"].obs)
        frames.pop()
        del frames
        assert alive() is not None
    assert alive() is None and scope.survivors == []


def test_keep_hands_a_result_to_the_parent_and_at_last_to_the_caller():
    log = []
    with caulk.scope() as outer:
        with caulk.scope() as inner:
            parts = inner.own({"kept": Resource(log, "kept"), "other": Resource(log, "other")})
            assert inner.keep(parts["kept"]) is parts["kept"] and inner.keep(0.5) == 0.5
            result = inner.keep(inner.own(Resource(log, "result")))
        assert log == ["other"]
        del parts
        outer.keep(result)
    assert log == ["other", "kept"]


def test_kept_view_excuses_its_base():
    with caulk.scope() as scope:
        STRAYS.append(scope.keep(scope.own(np.ones(100))[:5]))
    assert scope.survivors == []


def test_stray_reference_is_reported_once_with_its_path_and_left_intact():
    def step():
        with caulk.scope() as scope:
            batch = scope.own({"obs": np.ones((4, 2))})
            STRAYS.append(batch)
        return scope

    with pytest.warns(RuntimeWarning, match=r"ndarray float64 \(4, 2\)\n.*STRAYS") as caught:
        scope = step()
    assert caught[0].lineno == step.__code__.co_firstlineno + 1
    assert [path.holder for path in scope.survivors] == ['test_scope.STRAYS[*]["obs"]']
    step()  # a warning would be an error
    total = STRAYS.pop(0)["obs"].sum()
    assert total == 8 and scope.survivors == []


def test_own_variable_is_a_survivor_but_no_warning():
    with caulk.scope() as scope:
        batch = scope.own([np.ones(3)])
    assert [path.holder.partition(" local ")[2] for path in scope.survivors] == ["batch[*]"]
    assert len(batch) == 1


def test_stray_is_found_behind_the_own_variable():
    history = {}
    with pytest.warns(RuntimeWarning, match="history"), caulk.scope() as scope:
        batch = history["last"] = scope.own([np.ones(3)])
    assert batch


def test_stray_view_and_cycle_are_named():
    with pytest.warns(RuntimeWarning), caulk.scope() as scope:
        STRAYS.append(scope.own(np.ones(100).reshape(10, 10))[:2])
        looped = scope.own(Resource([], "looped"))
        looped.log.append(looped)
        del looped
    view, cycle = scope.survivors
    assert view.holder == "test_scope.STRAYS[*]" and "shares its memory" in str(view)
    assert cycle.holder == "(garbage) <Resource>"


def test_force_leaves_numpy_arrays_whole():
    with pytest.warns(RuntimeWarning), caulk.scope(force=True) as scope:
        STRAYS.append(scope.own(np.ones(1000)))
    assert STRAYS[0].sum() == 1000 and len(scope.survivors) == 1


def test_strict_raises_for_a_new_buffer_that_nobody_owned():
    old = np.ones(10)
    with pytest.raises(RuntimeError, match=r"(?s)An object made in the strict scope.*\(7,\).*STRAYS.*keep\(\)"):
        with caulk.scope(strict=True):
            STRAYS.extend([old[:2], np.frombuffer(old), np.ones(7)])
    with pytest.raises(RuntimeError, match="local fresh"), caulk.scope(strict=True):
        fresh = old + 1
    assert fresh[0] == 2


def test_strict_is_not_fooled_by_a_reused_address():
    STRAYS.append(np.ones(5))
    address = id(STRAYS[0])
    with pytest.raises(RuntimeError, match="STRAYS"), caulk.scope(strict=True):
        STRAYS.clear()
        STRAYS.extend(array for array in [np.empty(5) for _ in range(5000)] if id(array) == address)
        STRAYS[:] = STRAYS or [np.empty(5)]


def test_strict_passes_what_is_dropped_kept_or_the_parents():
    class Statistics:
        pass

    with caulk.scope() as outer, caulk.scope(strict=True) as scope:
        total = np.ones(100).sum()
        result, statistics = scope.keep([np.ones(3)]), scope.keep(Statistics())
        statistics.mean, lent = np.ones(2), outer.own(np.ones(4))
    assert (total, len(result), len(lent)) == (100, 1, 4)


def test_each_thread_has_its_own_scopes_and_arrays():
    log, opened, closed = [], threading.Event(), threading.Event()

    def work():
        with caulk.scope() as scope:
            scope.own(Resource(log, "thread"))
            mine = np.ones(3)
            opened.set()
            closed.wait()
            log.append(mine.sum())

    with caulk.scope(strict=True) as outer:
        outer.own(Resource(log, "main"))
        (thread := threading.Thread(target=work)).start()
        opened.wait()
    closed.set()
    thread.join()
    assert log == ["main", 3, "thread"]


def test_each_task_has_its_own_scopes_and_may_outlive_its_creators():
    log = []

    async def work(name, turns):
        with caulk.scope() as outer:
            for _ in range(turns):
                with caulk.scope() as inner:
                    await asyncio.sleep(0)
                    inner.keep(Resource(log, name))
            assert name not in log and "owns" in repr(outer)

    async def main():
        with caulk.scope():
            tasks = [asyncio.create_task(work("slow", 3)), asyncio.create_task(work("quick", 1))]
            await asyncio.sleep(0)
        await asyncio.gather(*tasks)

    asyncio.run(main())
    assert log == ["quick", "slow", "slow", "slow"]


def test_long_chain_of_scopes_that_were_never_left_closes():
    log = []
    with caulk.scope():
        for number in range(1200):
            caulk.scope().__enter__().own(Resource(log, number))
    assert log == list(range(1200))[::-1]


def test_dropped_scope_warns_and_closes_nothing():
    log = []
    with pytest.warns(ResourceWarning, match="never closed"):
        caulk.scope().own(Resource(log, "in use"))
    assert log == []


def test_misuse_says_what_to_do():
    class Session:
        async def close(self):
            pass

    with caulk.scope() as scope:
        for thing, words in ((3, "cannot own int"), (object(), "close"), (Session(), "async with")):
            with pytest.raises(TypeError, match=words):
                scope.own(thing)
        with pytest.raises(RuntimeError, match="after the `with`"):
            print(scope.survivors)
        with pytest.raises(TypeError, match="pickled"):
            pickle.dumps(scope)
    for use in (lambda: scope.own([]), lambda: scope.keep([]), lambda: contextlib.ExitStack().enter_context(scope)):
        with pytest.raises(RuntimeError, match="scope"):
            use()
