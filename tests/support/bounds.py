"""Reads a container's bound from a small program, with a census that is made up from the program's own objects."""

import textwrap
from collections import deque

from caulk.record.census import ATTRIBUTE, FRAME, ITEMS, KEY, LOCAL, MODULE, Node, Place
from caulk.supervisor.source.capacities import Bounds
from caulk.supervisor.source.code import Code
from caulk.supervisor.source.files import Sources
from caulk.supervisor.source.heap import Clues, Number

# Every program has these, and calls `look` where the census is to be taken.
PRELUDE = """
import heapq, random, sys
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace
class Env:
    def step(self, action): return 0, 0.0, False, False, {}
    def reset(self): return 0, {}
"""
STEPS = 60  # that a program has taken at the census


class _Looked(Exception):
    pass


def loop(body, setup="items = []", after=""):
    """A program that runs `body` at each step."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    start = "for step in range(10**6):\n    x, reward, over, cut, info = env.step(0)\n    look(step)"
    return f"size = 100\nenv = Env()\n{textwrap.dedent(setup)}\n{start}\n{body}\n{after}"


def bound(source, name="items", steps=STEPS, modules=None):
    """The capacity of the container with that name, or its eviction as (when, limit), or None."""
    texts = {"train.py": textwrap.dedent(source), **(modules or {})}
    namespace, frames = {"__name__": "__main__"}, []

    def look(step):
        if step >= steps:
            frame = namespace["sys"]._getframe(1)
            while frame.f_code.co_filename in texts:
                frames.insert(0, (frame.f_code, frame.f_lineno, dict(frame.f_locals)))
                frame = frame.f_back
            raise _Looked

    exec(PRELUDE, namespace)
    namespace["look"] = look
    try:
        exec(compile(texts["train.py"], "train.py", "exec"), namespace)
    except _Looked:
        pass
    roots = [(MODULE, "__main__", namespace)]
    roots += [(FRAME, code.co_name, variables) for code, _, variables in frames if code.co_name != "<module>"]
    nodes, numbers, classes = _census(roots)
    running = [Place(code.co_filename, line, code.co_name, 1) for code, line, _ in frames]
    bounds = Bounds(Code(Sources(lambda file: texts.get(file, ""))))
    nodes, evictions = bounds.read(nodes, Clues(numbers, classes, running, list(texts)))
    [number] = [number for number in range(1, len(nodes) + 1) if _path(nodes, number).endswith("." + name)]
    found = [(eviction.when, eviction.limit) for eviction in evictions if eviction.node == number]
    return nodes[number - 1].capacity or (found[0] if found else None)


def _path(nodes, number):
    return f"{_path(nodes, nodes[number - 1].parent)}.{nodes[number - 1].name or '*'}" if number else ""


def _census(roots):
    nodes, numbers, classes, seen = [], [], {}, set()

    def add(parent, edge, name, objects):
        kind = type(objects[0]).__name__ if parent else ""
        items = sum(len(each) for each in objects if parent and isinstance(each, list | dict | deque | set))
        nodes.append(Node(parent, edge, name, kind, "", "", 0, 0, 0, 1, 0, 0, len(objects), items, 0, 0, 0, 0, 0))
        if parent:
            classes[len(nodes)] = [(base.__name__, "") for base in type(objects[0]).__mro__]
        return len(nodes)

    for edge, name, variables in roots:
        waiting = deque(
            [
                (
                    add(0, edge, name, [None]),
                    [(LOCAL if edge == FRAME else ATTRIBUTE, *each) for each in variables.items()],
                )
            ]
        )
        while waiting:
            parent, children = waiting.popleft()
            groups = {}
            for edge, name, child in children:
                if child is None or isinstance(child, int | float):
                    numbers.append(Number(parent, "", name, child if child is None else min(child, 1e15)))
                elif id(child) not in seen and not name.startswith("__") and _is_data(child):
                    seen.add(id(child))
                    groups.setdefault((edge, name), []).append(child)
            for (edge, name), objects in groups.items():
                waiting.append(
                    (add(parent, edge, name, objects), [child for each in objects for child in _children(each)])
                )
    return nodes, numbers, classes


def _is_data(value):
    kind = value if isinstance(value, type) else type(value)
    return (
        kind.__module__ == "__main__"
        or isinstance(value, list | dict | deque | set)
        or type(value).__name__ == "SimpleNamespace"
    )


def _children(value):
    if isinstance(value, dict):
        yield from (
            (KEY, key, item) if isinstance(key, str) and key.isalpha() else (ITEMS, "", item)
            for key, item in value.items()
        )
    elif isinstance(value, list | deque):
        yield from ((ITEMS, "", item) for item in value)
    yield from ((ATTRIBUTE, *each) for each in getattr(value, "__dict__", {}).items())
