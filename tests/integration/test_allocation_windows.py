"""Python's allocations are hooked for only a part of the time in a busy, flat program, and are estimated as well."""

import json

import pytest

# It keeps small objects in arenas that it already has, since a new arena would put the hooks on.
PROGRAM = """
import ctypes, itertools, json, time, tracemalloc
import caulk
from caulk.native import _core
from caulk.supervisor.counters import Counters

page = next(line for line in open("/proc/self/maps") if "caulk-counters" in line)
counters = Counters.from_address(int(page.partition("-")[0], 16))

def is_hooked(allocator=(ctypes.c_void_p * 5)(), found=(ctypes.c_char_p * 4)(), libc=ctypes.CDLL(None)):
    ctypes.pythonapi.PyMem_GetAllocator(2, allocator)
    libc.dladdr(ctypes.c_void_p(allocator[1]), found)
    return b"_core" in found[0]

def step(text=b"x" * 200):
    caulk.step()
    for _ in itertools.repeat(None, 2000):
        text + text

def keep():
    kept.extend([bytes(399) for _ in range(20)])

def sampled_by(function):
    with open(_core.write_census(), "rb") as file:
        file.seek(0)
        census = json.load(file)
    line = function.__code__.co_firstlineno + 1
    stacks = {int(number) for number, stack in census["stacks"].items() if stack and stack[0][1] == line}
    return sum(size for _, stack, _, size, *_ in census["samples"] if stack in stacks)

pins, kept, hooked = [bytes(399) for _ in range(400_000)][::500], [], []
began = time.monotonic()
while is_hooked() and time.monotonic() < began + 40:
    step()
MEANWHILE
allocations = counters.allocations
for _ in range(STEPS):
    step()
    hooked.append(is_hooked())
allocations = counters.allocations - allocations
for _ in range(12_500):
    step()
    keep()
print(json.dumps([sum(hooked) / STEPS, allocations / STEPS / 2000, sampled_by(keep) / (432 * len(kept))]))
"""


def test_a_flat_program_is_seldom_hooked_and_neither_its_allocations_nor_later_growth_are_misjudged(project):
    project.judge(PROGRAM.replace("MEANWHILE", "STEPS = 20_000"))
    share_hooked, allocations, growth = json.loads(project.done.stdout)
    assert share_hooked < 0.6
    assert allocations == pytest.approx(1, abs=0.6) and growth == pytest.approx(1, abs=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("then", ["", "tracemalloc.stop()"])
def test_a_tracemalloc_that_starts_between_windows_hides_nothing(project, then):
    project.judge(PROGRAM.replace("MEANWHILE", f"tracemalloc.start(); time.sleep(0.1); step(); STEPS = 1; {then}"))
    assert json.loads(project.done.stdout)[2] == pytest.approx(1, abs=0.4)
