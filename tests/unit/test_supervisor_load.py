"""Censuses that are costly to read hold up no reading, and the same vain search is not made at each."""

from types import SimpleNamespace

from caulk.record.census import ATTRIBUTE, MODULE, Node
from caulk.record.run import Header
from caulk.supervisor.session import Session
from caulk.supervisor.source import capacities
from caulk.supervisor.source.code import Code
from caulk.supervisor.source.files import Sources
from caulk.supervisor.source.heap import Clues


class SlowBuilder:
    """Each message takes it a second of its own clock."""

    def __init__(self):
        self.time, self.readings = 0.0, []
        self.limits, self.header = SimpleNamespace(kills=lambda: 0), Header("a.py", "/", "host", 0, 0, "", "0")

    def now(self):
        return self.time

    def receive(self, message):
        self.time += 1

    def take_reading(self, last=False):
        self.readings.append(self.time)
        return SimpleNamespace(time=self.time, headroom=1, limit=1)


def test_a_backlog_of_messages_holds_up_no_reading_and_none_is_lost():
    builder, backlog = SlowBuilder(), iter(range(30))
    inbox = SimpleNamespace(messages=lambda: backlog, wait=lambda seconds, fd: None)
    nothing = dict.fromkeys(["advance", "note_ending", "finish"], lambda *arguments: None)
    stop = SimpleNamespace(is_met=lambda builder: builder.time >= 20, poll_seconds=1, fd=-1, **nothing)
    Session(builder, inbox, lambda reading: None).run(stop)
    assert builder.readings == [*range(1, 21), 30]


def test_a_costly_search_that_found_no_bound_waits_until_the_containers_are_longer(monkeypatch):
    monkeypatch.setattr(capacities, "_LEAST_PUT_OFF", 0)
    monkeypatch.setattr(capacities, "_PATIENCE", float("inf"))
    code, searched = Code(Sources(lambda file: "")), []
    monkeypatch.setattr(code, "routes_to", lambda heap, number: searched.append(heap.node(number).items) or [])
    bounds, root = capacities.Bounds(code), Node(0, MODULE, "__main__", "", "", "", *[0] * 13)
    for address, (objects, items) in enumerate([(10, 70), (40, 280), (25, 175), (25, 400)]):
        fields = root._replace(parent=1, edge=ATTRIBUTE, name="fields", type="dict", address=address)
        bounds.read([root, fields._replace(objects=objects, items=items)], Clues([], {}, [], []))
    assert searched == [70, 400]


def files_read_for(*censuses):
    """The files that are read for a library's list, which has these (items, bytes) at its censuses."""
    read = set()
    bounds = capacities.Bounds(Code(Sources(lambda file: read.add(file) or "")))
    root = Node(0, MODULE, "__main__", "", "", "", *[0] * 13)
    owner = root._replace(parent=1, edge=ATTRIBUTE, name="monitor", type="Monitor", objects=1)
    clues = Clues([], {2: [("Monitor", "monitor.py"), ("Generic", "typing.py")]}, [], [], [(3, "helper.py")])
    for items, size in censuses:
        kept = root._replace(parent=2, edge=ATTRIBUTE, name="kept", type="list", objects=1, items=items, bytes=size)
        bounds.read([root, owner, kept], clues)
    return read


def test_a_librarys_code_is_read_only_for_a_container_that_keeps_changing_and_may_matter():
    needed = {"monitor.py", "helper.py"}
    assert files_read_for((1, 400), (2, 800), (3, 1200)) == needed  # small here, but their data may be on a GPU
    assert files_read_for((100, 4000), (200, 8000), (3000, 120_000)) == needed
    assert files_read_for((100, 4000), (200, 8000), (300, 12_000)) == set()  # a few numbers
    assert files_read_for((40, 40_000), (128, 128_000), (128, 128_000)) == set()  # filled once, in the set-up
