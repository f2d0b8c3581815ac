"""A record has a bound on its size, and keeps what matters."""

import random

import pytest

from caulk.record import downsample, store
from caulk.record.run import Event, Header, Process, Reading
from caulk.record.writer import Writer

WEEK = 7 * 86400


def census(time, holders, noise):
    """Its figures are random, so it compresses no better than a real one."""
    told = dict.fromkeys(["steps", "episodes", "updates", "resident", "malloc_free", "arena_free", "minor_bytes"], 0)
    told |= {
        "time": time,
        "trigger": "step",
        "sees_malloc": 1,
        "samples": [],
        "closers": [],
        "aliases": [],
        "stacks": {},
    }
    node = [0, "M", "", "dict", "", "", 0, 0, *[0] * 11]
    told["nodes"] = [
        [*node[:2], f"m{noise.getrandbits(40)}", *node[3:8], noise.getrandbits(80) % 10**18, *node[9:]]
        for _ in range(holders)
    ]
    return told


def generate(folder, seconds, workers, gap, holders=600):
    """A sample every `gap` seconds, a census of each worker every 12 gaps, and a short-lived child every 6."""
    header, noise = Header("train.py", "/", "host", 0, 0, "", "0"), random.Random(0)
    writer, peaks = Writer(folder, header), {}
    living = [Process(number, number, 1, "python", 0, 0, "3.11") for number in range(1, workers + 1)]
    told = census(0, holders, noise)
    for index in range(1, seconds // gap):
        now = header.seconds = index * gap
        size = 10**9 + noise.randrange(10**7) + now * 100
        if noise.random() < 20 * gap / seconds:
            size = peaks[now] = size + noise.randrange(10**8, 10**9)
        sizes = {str(process.number): size // workers for process in living}
        writer.add_reading(
            Reading(now, size, 10**11, "cgroup", 10**10, index, 0, 0, 0, sizes, dict.fromkeys(sizes, [12, 4]))
        )
        for process in living[index % 12 :: 12]:
            writer.add_census(process.number, told | {"time": now})
            writer.add_event(Event(process.number, "collect", now, 0, 0, [], {"calls": index, "bytes": 0}), index % 7)
        if index % 6 == 0:
            child = Process(workers + index, index, 1, "python", now - 1, now, "3.11")
            writer.add_census(child.number, census(now, 5, noise))
            writer.add_event(Event(child.number, "peak", now, 0, 0, [], {"bytes": 1, "lines": []}), "peak")
            writer.end_process(child)
        if index % 60 == 0:
            writer.commit(header, living)
    writer.commit(header, living)
    print(f"{writer.path.stat().st_size:,} bytes")
    return writer.path.stat().st_size, store.read(writer.path), peaks


@pytest.mark.parametrize("holders", [100, pytest.param(600, marks=pytest.mark.slow)])
def test_a_week_of_a_usual_tree_stays_under_20_mb_and_keeps_its_peaks(tmp_path, holders):
    gap = 100
    size, record, peaks = generate(tmp_path, WEEK, 17, gap, holders)
    assert size < 20e6 and not record.header.problems
    assert len(peaks) > 10 and peaks.items() <= {reading.time: reading.bytes for reading in record.readings}.items()
    times = [reading.time for reading in record.readings]
    assert (
        times[0] == gap and max(later - earlier for earlier, later in zip(times, times[1:], strict=False)) < WEEK / 500
    )
    assert len(record.processes) == 17 + downsample.MOST_ENDED and len(record.censuses) == 17
    assert all(
        len(kept) >= downsample.FEWEST_CENSUSES and kept[0].time <= 12 * gap for kept in record.censuses.values()
    )


@pytest.mark.slow
def test_a_tree_ten_times_as_wide_keeps_less_of_each_process_and_says_so(tmp_path):
    size, record, _ = generate(tmp_path, 86400, 170, 200)
    assert {len(kept) for kept in record.censuses.values()} == {downsample.FEWEST_CENSUSES}
    assert size < 50e6 and "keeps only 16 of each" in record.header.problems[0]
