"""Censuses of a hostile heap, for run.py. A supervisor of its own takes them, and gives it too little room at times."""

import array
import asyncio
import collections
import ctypes
import datetime
import functools
import gc
import importlib.util
import io
import json
import mmap
import os
import random
import sys
import threading
import types
import warnings
import weakref

import numpy as np

from caulk import probe
from caulk.native import _core
from caulk.probe import heap_query
from caulk.supervisor.counters import Counters
from caulk.supervisor.inbox import Inbox


class Slotted:
    __slots__ = ("__weakref__", "set", "unset")


class Plain:
    pass


def refuse(*arguments):
    os.abort()


def generator():
    inner = [bytes(5000)]
    yield lambda: inner


async def waiting(data):
    await asyncio.sleep(0)


def nested(wrap, depth=30_000):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), None)


def boxed(inner):
    box = np.empty(1, object)
    box[0] = inner
    return box


def linked(inner):
    link = Plain()
    link.next = inner
    return link


def containers():
    nosy = dict.fromkeys(("__len__", "__iter__", "__repr__", "__sizeof__", "__getattr__", "__bool__"), refuse)
    bases = (list, tuple, dict, set, frozenset, collections.deque, str, bytes, int, float, bytearray, io.StringIO)
    holed, ring, loop = set(range(999)), collections.deque(range(500), 130), []
    holed -= set(range(900))
    ring.rotate(77), loop.append(loop)
    cache = functools.lru_cache(3)(bytes)
    wide = Plain()
    vars(wide).update({f"field{index}": [index] for index in range(3000)} | {1: 2, "é" * 3000: bytes(9000)})
    return [
        *(type("Nosy", (base,), nosy)() for base in bases),
        *(type(name, (), {"__module__": 3})() for name in ('a"\\\n', "é" * 2000, "x" * 1023 + "é", "numpy.ndarray")),
        *(nested(wrap) for wrap in (lambda x: [x], lambda x: (x,), lambda x: {"k": x}, linked)),
        nested(types.CellType, 300_000),
        *(holed, ring, loop, cache, [cache(size) for size in range(9)], wide, Slotted(), types.CellType(), -(10**999)),
        type("Texts", (str,), {})("é" * 999),
        types.SimpleNamespace(**{'we"ird\n\U0001f600\udc80': bytes(9000)}),
        weakref.proxy(Plain()),
        *(os.stat("."), datetime.datetime.now(), datetime.time()),
    ]


def code():
    started, finished, text = generator(), generator(), io.StringIO()
    next(started), list(finished), text.write("x" * 200_000)

    def defaults(first, second=(), *, third=1):
        return started

    defaults.__defaults__, defaults.__kwdefaults__ = ([1], [2], [3], [4]), {5: 6}
    try:
        {}[1]
    except KeyError as error:
        sys.last_traceback = error.__traceback__
    return [generator(), started, finished, waiting(bytearray(9)), defaults, text, sys._getframe(), Plain.__new__]


def buffers():
    closed, released, rng = mmap.mmap(-1, 1 << 20), memoryview(bytearray(99)), np.random.default_rng(0)
    closed.close(), released.release()
    table = rng.integers(0, 255, (2100, 4, 32, 32), np.uint8)
    shrunk = np.ones(1000)
    shrunk.resize(0)
    windows = np.lib.stride_tricks.sliding_window_view(table.reshape(-1), 4096)
    odd_floats = [np.full(500, value) for value in (np.nan, np.inf, 1e308, -1.0) for _ in range(12)]
    return [
        *(closed, released, mmap.mmap(-1, 1 << 20), array.array("d", range(99)), (ctypes.c_char * 300_000)()),
        *(ctypes.c_void_p(8), ctypes.pointer(ctypes.c_int(1)), nested(boxed, 2000), shrunk, np.empty((0, 3))),
        {"table": table, "back": table[::-1], "turned": table.T, "windows": windows, "floats": table / 255},
        {"odd": odd_floats, "rows": list(table[:99].copy()), "strided": list(table[:99].copy()[:, :, ::2])},
        *(np.broadcast_to(np.ones(1), (10**9, 10**9)), np.zeros((1,) * 32), np.zeros(3, "O,f4"), np.zeros(9, "V0")),
        *(np.frombuffer(bytes(801), offset=1), np.ma.zeros(3), np.array([None, [], "x"], object)[::-1], np.zeros(())),
        np.ndarray((5, 5), object, strides=(0, 0)),
        np.ndarray((9, 9), object, order="F"),
    ]


def tensors():
    if importlib.util.find_spec("torch") is None:
        return []
    import torch

    weight = total = torch.ones(50, requires_grad=True)
    losses = [(weight * index).sum() for index in range(50)]
    losses[0].backward()
    for _ in range(700):
        total = total * weight
    big = torch.rand(2100, 1024)
    others = [torch.eye(3).to_sparse(), torch.empty(9, device="meta"), torch.empty(0), torch.ones(1).expand(10**9)]
    return [*others, losses, total, big, big[5:, ::2], torch.ones(999).numpy(), torch.from_numpy(np.ones(99))]


def churn(stop):
    while not stop.is_set():
        try:
            next(iter([generator(), {}[1]]))
        except KeyError:
            threading.Thread(target=list, args=[generator()]).start()
            stop.wait(0.001)


def problems_in(inbox):
    problems = 0
    for message in inbox.messages(4096):
        if message.kind == "census":
            assert json.loads(os.pread(message.fd, 1 << 28, 0).decode(errors="replace"))["nodes"]
        problems += message.kind == "problem"
    return problems


def main():
    inbox, stop = Inbox(), threading.Event()
    probe.start(inbox.address)
    counters = next(Counters.share(message.fd) for message in inbox.messages() if message.kind == "hello")
    gc.disable()
    warnings.simplefilter("ignore", RuntimeWarning)
    heap = containers(), code(), buffers(), tensors() if os.environ["PYTHONMALLOC"] == "malloc" else []
    code()  # garbage
    sys.modules["not a module"] = 3
    threading.Thread(target=churn, args=[stop]).start()
    for _ in range(3):  # rows are read in every third
        nodes = json.loads(heap_query.census().decode(errors="replace"))["nodes"]
        assert "heap" in [node[2] for node in nodes]
    hits, _ = _core.find_retainers((id(heap[2]),), (), (), True, False)
    assert id(heap[2]) in [hit[0] for hit in hits]
    chance, given_up = random.Random(0), 0
    for _ in range(25):  # each gives up at another point
        counters.allow(int(2 ** chance.uniform(22, 27.5)), 1, 0)
        _core.one_off_census("collect")
        given_up += problems_in(inbox)
    assert 0 < given_up < 25, given_up
    stop.set()
    os._exit(0)  # CPython would free the deepest chains by recursion


main()
