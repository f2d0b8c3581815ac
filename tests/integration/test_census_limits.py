"""A census stays within the memory that is free, and a verdict says when a probe's table was full."""

import sys
import time

import pytest

from caulk import boot
from caulk.diagnosis.diagnose import diagnose
from caulk.limits import Limits
from caulk.record import store
from caulk.record.writer import Writer
from caulk.supervisor.child import Child
from caulk.supervisor.inbox import Inbox
from caulk.supervisor.record_builder import RecordBuilder
from caulk.supervisor.session import Session
from caulk.supervisor.stop import Budget, UntilExit
from caulk.supervisor.tree import Tree
from caulk.workflows.runs.create import new_header

LEFT_OUT = "A heap snapshot was left out because memory was nearly full."
TOOLS = """
    import gc, os, re, time
    import caulk

    def status(field):
        with open("/proc/self/status") as file:
            return 1024 * int(re.search(field + r":\\s+(\\d+)", file.read())[1])

    def costly_heap():
        "Its census takes over 20 MB: each list has two referrers, and so waits in a queue."
        gc.disable()
        lists = [[] for _ in range(1_300_000)]
        return lists, lists[:]

    def note_scratch(action):
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")
        before = status("VmRSS")
        action()
        with open("scratch.txt", "a") as file:
            print(status("VmHWM") - before, file=file)

    def steps():
        for _ in range(30):
            caulk.step()
            time.sleep(0.01)
"""


@pytest.fixture
def under_a_limit(project, monkeypatch):
    """Runs a script on a made-up machine that always has so many bytes free. Gives each scratch, and the record."""
    monkeypatch.chdir(project.folder)
    project.write(TOOLS, "tools.py")

    def run(source, free):
        project.write(f"MemTotal: 16000000 kB\nMemAvailable: {free // 1024} kB\n", "machine/proc/meminfo")
        header, limits, inbox = new_header("train.py"), Limits(None, project.folder / "machine", {}), Inbox()
        writer = Writer(project.folder, header)
        child = Child([sys.executable, project.write(source)], boot.environment(inbox.address, str(writer.path), []))
        try:
            builder = RecordBuilder(writer, header, Tree(child.pid), limits, time.monotonic())
            Session(builder, inbox, lambda reading: None).run(UntilExit(child, Budget()))
        finally:
            child.close(), inbox.close(), writer.close()
        assert child.status == 0
        scratch = project.folder / "scratch.txt"
        return list(map(int, scratch.read_text().split())) if scratch.exists() else [], store.read(writer.path)

    return run


@pytest.mark.parametrize("free, fits", [(20_000_000, False), (4_000_000_000, True)])
def test_the_first_census_takes_at_most_half_of_what_is_free(under_a_limit, free, fits):
    [scratch], record = under_a_limit("from tools import *; heap = costly_heap(); note_scratch(steps)", free)
    assert (scratch > 20e6, scratch <= free / 2, bool(record.censuses)) == (fits, True, fits)
    assert (LEFT_OUT in diagnose(record).blind_spots) != fits


def test_a_heap_that_has_grown_since_a_census_that_fitted(under_a_limit):
    source = """
        from tools import *
        from caulk.native import _core
        steps()
        heap = costly_heap()
        time.sleep(0.5)
        note_scratch(lambda: _core.one_off_census("collect"))
    """
    [scratch], record = under_a_limit(source, 30_000_000)
    assert scratch <= 15e6 and record.censuses and LEFT_OUT in record.header.problems


@pytest.mark.slow
def test_workers_share_what_is_free(under_a_limit):
    source = """
        from tools import *
        heap = costly_heap()
        for _ in range(4):
            if not os.fork():
                note_scratch(steps)
                os._exit(0)
        for _ in range(4):
            os.wait()
    """
    scratches, record = under_a_limit(source, 80_000_000)
    assert len(scratches) == 4 and sum(scratches) < 80e6 and LEFT_OUT in record.header.problems


def test_growth_that_the_supervisor_has_not_seen_is_taken_off(project):
    source = """
        from tools import status
        from caulk import probe
        from caulk.native import _core
        from caulk.supervisor.counters import Counters
        from caulk.supervisor.inbox import Inbox
        inbox = Inbox()
        probe.start(inbox.address)
        counters = next(Counters.share(message.fd) for message in inbox.messages())
        counters.allow(100_000_000, 1, status("RssAnon"))
        for size in 0, 98_000_000:
            kept = b"x" * size
            _core.one_off_census("collect")
            print(*[message.kind for message in inbox.messages() if message.kind in ("census", "problem")])
    """
    project.write(TOOLS, "tools.py")
    assert project.python(project.write(source)).stdout == "census\nproblem\n"


@pytest.mark.slow
@pytest.mark.frameworks
def test_a_census_that_gives_up_keeps_no_descriptor_tensor_or_graph(project):
    source = """
        import os, sys, torch
        from caulk import probe
        from caulk.native import _core
        from caulk.supervisor.counters import Counters
        from caulk.supervisor.inbox import Inbox
        inbox = Inbox()
        probe.start(inbox.address)
        counters = next(Counters.share(message.fd) for message in inbox.messages())
        weights = [torch.ones(3, requires_grad=True) for _ in range(3000)]
        sum(weights).sum().backward()
        loss = sum(weights).sum()
        def counts():
            references = sum(sys.getrefcount(weight) + sys.getrefcount(weight.grad) for weight in weights)
            return references, sys.getrefcount(loss.grad_fn), len(os.listdir("/proc/self/fd"))
        before, kinds = counts(), set()
        for megabytes in range(2, 150, 7):
            counters.allow(megabytes * 10**6, 1, 0)
            _core.one_off_census("collect")
            kinds |= {message.kind for message in inbox.messages()}
        print(counts() == before, kinds >= {"census", "problem"})
    """
    done = project.python(project.write(source))
    assert done.stdout == "True True\n", done.stderr


PAST_A_CAP = {
    "16,384 mappings": "import mmap; kept = [mmap.mmap(-1, 65536, mmap.MAP_PRIVATE) for _ in range(16_500)]",
    "65,536 call stacks": "for file in range(660): exec(compile('number()\\n' * 100, f'{file}.py', 'exec'))",
    "32,768 names": "for file in range(33_000): exec(compile('number()', f'{file}.py', 'exec'))",
    "200,000 holder paths": "kept = record(lambda: record(list, 460), 460)",
    "2,500 large holders": "kept = record(lambda: record(lambda: bytes(200_000), 52), 52)",
    "16,384 numbers": "kept = record(lambda: record(lambda: 1000, 130), 130)",
}
CAPS = """
    import types
    from caulk.native._core import one_off_census, stack_number as number
    def record(make, fields):
        return types.SimpleNamespace(**{{
            f"{{make.__qualname__}}{{index}}": make() for index in range(fields)
        }})
    {}
    one_off_census("collect")
"""


@pytest.mark.parametrize(
    "cap", [cap if "16,384" in cap else pytest.param(cap, marks=pytest.mark.slow) for cap in PAST_A_CAP]
)
def test_a_cap_that_is_reached_is_a_blind_spot(project, cap):
    [spot] = project.judge(CAPS.format(PAST_A_CAP[cap]))["blind_spots"]
    assert cap in spot
