"""The ledger against growth that was planted in generated records."""

import random

import pytest

from caulk.diagnosis.diagnose import conclude, examine
from caulk.record.census import ATTRIBUTE, ITEMS, MODULE, OWN, UNHELD_NATIVE, Blocks, Census, Node, Place
from caulk.record.run import Header, Process, Reading, Record

LIMIT, STEPS = 10**11, 1000


def node(parent, edge, name, kind, size=0, objects=1, items=0, capacity=0):
    return Node(parent, edge, name, kind, "", "", 0, 0, 64 * parent, size, 0, 0, objects, items, 1, capacity, 0, 0, 0)


def census_at(step, rates):
    size = {name: rate * step for name, rate in rates.items()}
    nodes = [
        node(0, MODULE, "__main__", ""),
        node(1, ATTRIBUTE, "weights", "bytes", 10**8),
        node(1, ATTRIBUTE, "history", "list", items=step * bool(size["retained"])),
        node(3, ITEMS, "", "bytes", size["retained"], step),
        node(1, ATTRIBUTE, "ring", "collections.deque", items=step * bool(size["filling"]), capacity=4 * STEPS),
        node(5, ITEMS, "", "bytes", size["filling"], step),
    ]
    blocks = [Blocks(4, 2, OWN, size["retained"], 0), Blocks(6, 3, OWN, size["filling"], 0)]
    blocks.append(Blocks(0, 4, UNHELD_NATIVE, size["native"], 0))
    stacks = {stack: [Place("train.py", stack, "main", 1)] for stack in (2, 3, 4)}
    resident, free = 2 * 10**8 + sum(size.values()) - size["other processes"], size["allocator slack"]
    return Census(step / 10, "step", step, 0, 0, resident, free, 0, True, 0, nodes, blocks, [], [], stacks)


def record_of(chance, rates, workers):
    header = Header("train.py", "/", "host", 1e9, 1e9, "", "", STEPS / 10, "exited", 0)
    steps = [1, *sorted(chance.sample(range(2, STEPS), chance.randint(15, 40))), STEPS]
    processes = [Process(n, 100 + n, 101, "python", 0, STEPS / 10, "3.11.7", STEPS) for n in range(1, workers + 1)]
    processes.append(Process(workers + 1, 99, 101, "server", 0, STEPS / 10))
    readings = []
    for step in range(0, STEPS + 1, 5):
        sizes = [census_at(step, rates).resident] * workers + [rates["other processes"] * step]
        by_process = {str(number): size for number, size in enumerate(sizes, 1)}
        readings.append(Reading(step / 10, sum(sizes), LIMIT, "--limit", LIMIT - sum(sizes), step, 0, 0, 0, by_process))
    censuses = {number: [census_at(step, rates) for step in steps] for number in range(1, workers + 1)}
    return Record(header, processes, readings, censuses, {})


@pytest.mark.parametrize("seeds", [20, pytest.param(400, marks=pytest.mark.slow)])
def test_the_ledger_gives_each_cause_what_was_planted(seeds):
    for seed in range(seeds):
        chance = random.Random(seed)
        large = {name: chance.randint(20_000, 900_000) for name in ("retained", "filling", "native")}
        small = {name: chance.randint(100, 1500) for name in ("allocator slack", "unexplained", "other processes")}
        rates = {name: chance.choice([0, rate, rate]) for name, rate in (large | small).items()}
        workers = chance.choice([1, 1, 3])
        run = examine(record_of(chance, rates, workers))
        ledger, judged = conclude(run).ledger, run.run.host_data[0].window.judged
        planted = {name: rate * (judged[-1].steps - judged[0].steps) for name, rate in rates.items()}
        parts = dict(ledger.parts)
        others, planted_others = parts.pop("other processes", 0), planted.pop("other processes")
        assert 0.85 * planted_others <= others <= planted_others, seed  # by the medians of the first and last tenth
        assert ledger.growth_bytes - others == workers * sum(planted.values()), seed
        # Memory that was free at the start may have become resident since, so all that is free may be slack.
        loose = planted["allocator slack"] + planted["unexplained"]
        planted["allocator slack"] = min(loose, judged[-1].malloc_free)
        planted["unexplained"] = loose - planted["allocator slack"]
        found = {name: size for name, size in (parts | {"unexplained": ledger.unexplained_bytes}).items() if size}
        assert found == {name: workers * size for name, size in planted.items() if size}, seed
