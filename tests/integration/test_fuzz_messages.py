"""No message, however damaged, spoils the record or stops the supervisor's recording."""

import contextlib
import json
import os
import random
import socket
import tempfile
import time

import pytest
from fuzzing import mutated, scrambled

from caulk.limits import Limits
from caulk.record import store
from caulk.record.schema import flaw_of
from caulk.record.writer import Writer
from caulk.supervisor.inbox import Inbox
from caulk.supervisor.record_builder import RecordBuilder
from caulk.supervisor.tree import Tree
from caulk.workflows.runs.create import new_header

CENSUSES = """
    import collections, numpy as np
    from caulk.probe import heap_query
    class Buffer:
        def __init__(self):
            self.capacity, self.items, self.itself = 900, [np.ones(300) * index for index in range(99)], self
    def main():
        buffer, ring, lost = Buffer(), collections.deque([bytes(9000)], 50), Buffer()
        also = buffer.items[:]
        del lost
        for _ in range(3):
            census = heap_query.census()
        print(census.decode())
    main()
"""
STACK = [["train.py", 3, "main", 1]]
FACTS = {
    "started": {"pid": 2**22 + 1},
    "forked": {},
    "role": {"role": "actor Learner", "name": "a"},
    "rank": {"rank": 0},
    "refused": {"bytes": 10**12},
    "large": {"bytes": 10**8},
    "peak": {"bytes": 10**9, "lines": [[10**8, 5, STACK]]},
    "collect": {"calls": 1, "microseconds": 5, "bytes": 0},
    "compile": {"framework": "jax", "function": "f", "change": "", "argument": "", "seconds": 0.5},
}
LINES = ["hello 3.11.7", "census", "path /a\n/b", "imported a b", "bounded a b", "problem x", "ran-out-of threads"]


@pytest.fixture
def supervisor(tmp_path):
    header, inbox = new_header("train.py"), Inbox()
    with contextlib.closing(inbox), contextlib.closing(Writer(tmp_path, header)) as writer:
        yield Supervisor(
            inbox, RecordBuilder(writer, header, Tree(os.getpid()), Limits(None), time.monotonic()), writer
        )


class Supervisor:
    """Its program is this process."""

    def __init__(self, inbox, builder, writer):
        self.inbox, self.builder, self.writer = inbox, builder, writer

    def takes(self, text, content=None):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link, tempfile.TemporaryFile(buffering=0) as file:
            file.write(content or b"")
            link.connect("\0" + self.inbox.address)
            socket.send_fds(link, [text], [] if content is None else [file.fileno()])
        try:
            for message in self.inbox.messages():
                self.builder.receive(message)
        except Exception:  # as the supervisor's loop does
            return False
        return True

    def record(self):
        self.builder.take_reading(last=True)
        assert self.builder.failure is None
        return store.read(self.writer.path)


@pytest.fixture
def census(project):
    return json.loads(project.python(project.write(CENSUSES)).stdout)


def event(kind):
    return {"kind": kind, "microseconds": time.monotonic_ns() // 1000, "stack": STACK, "facts": FACTS[kind]}


@pytest.mark.parametrize("trials", [300, pytest.param(4000, marks=pytest.mark.slow)])
def test_damaged_messages_leave_a_sound_record(supervisor, census, trials):
    descriptors, outcomes = len(os.listdir("/proc/self/fd")), set()
    for seed in range(trials):
        chance = random.Random(seed)
        census["microseconds"], census["whole"] = time.monotonic_ns() // 1000, seed % 3
        told = event(chance.choice(list(FACTS)))
        message = [
            lambda: (b"census", json.dumps(mutated(census, chance)).encode()),  # noqa: B023
            lambda: (b"event " + json.dumps(mutated(told, chance)).encode(),),  # noqa: B023
            lambda: (b"census", scrambled(json.dumps(census).encode(), chance)),  # noqa: B023
            lambda: (scrambled(chance.choice(LINES).encode(), chance), chance.choice([None, b"", b"x"])),  # noqa: B023
        ][chance.choice([0, 0, 0, 1, 1, 1, 2, 3])]()
        outcomes.add(supervisor.takes(*message))
        if seed % 50 == 49:
            assert flaw_of(supervisor.record()) is None, seed
    census["microseconds"], census["updates"] = time.monotonic_ns() // 1000, 12345
    assert supervisor.takes(b"census", json.dumps(census | {"whole": 1}).encode())
    assert 12345 in [one.updates for one in supervisor.record().censuses[1]]
    assert outcomes == {True, False} and len(os.listdir("/proc/self/fd")) == descriptors


def test_a_holder_that_is_its_own_parent_does_not_hang_the_supervisor(supervisor, census):
    number, node = next((number, node) for number, node in enumerate(census["nodes"], 1) if node[2] == "also")
    node[0] = number
    assert not supervisor.takes(b"census", json.dumps(census).encode())
    assert supervisor.record().censuses == {}


@pytest.mark.parametrize("kind, facts", [("rank", {"rank": "0"}), ("role", {"role": None, "name": ""})])
def test_a_fact_of_the_wrong_type_does_not_reach_the_process(supervisor, kind, facts):
    assert supervisor.takes(b"event " + json.dumps(event(kind)).encode())
    assert not supervisor.takes(b"event " + json.dumps(event(kind) | {"facts": facts}).encode())
    assert flaw_of(supervisor.record()) is None
