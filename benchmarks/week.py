"""How long the report on a week-long record takes, and how large its page is.

The record is made from a real run of a few seconds: Stable-Baselines3's PPO with 8 workers, whose envs keep a list.
Its last censuses and its last sample are repeated through a week, with that list growing, and Writer thins
them as it would in the run.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

from caulk import units
from caulk.record import downsample, store
from caulk.record.census import ITEMS, Node, Place
from caulk.record.run import Event
from caulk.record.writer import Writer

WEEK, STEPS_A_SECOND, ITEM = 7 * 86400, 2000, 500  # a worker keeps ITEM bytes every 100 steps of the run
CAULK = [sys.executable, "-m", "caulk"]
TRAINER = """
import sys
import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv

class Traced(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        self.traces = []

    def step(self, action):
        self.traces.append(np.ones(500))
        return self.env.step(action)

if __name__ == "__main__":
    envs = SubprocVecEnv([Traced] * int(sys.argv[1]), start_method="fork")
    PPO("MlpPolicy", envs, n_steps=128, device="cpu").learn(2500 * envs.num_envs)
"""


def record_a_short_run(folder: Path, workers: int) -> Path:
    (folder / "train.py").write_text(TRAINER)
    subprocess.run(
        [*CAULK, "run", "--out", "short", "train.py", str(workers)], cwd=folder, check=True, capture_output=True
    )
    return store.find_all(folder / "short")[0]


def stretch(short: Path, folder: Path) -> Path:
    """Writes the week-long record of the run in `short`. What grows is the items of each list named `traces`."""
    record, noise = store.read(short), random.Random(0)
    with contextlib.closing(sqlite3.connect(short)) as db:
        rows = db.execute("SELECT process, zlib_json FROM censuses ORDER BY time").fetchall()
    told = [(number, json.loads(zlib.decompress(packed))) for number, packed in rows]
    seeds = {number: census for number, census in told if census["trigger"] == "step"}
    lists = {number: _traces(census) for number, census in seeds.items()}
    usual = max(record.readings, key=lambda reading: (len(reading.by_process), reading.time))
    header = dataclasses.replace(record.header, seconds=WEEK, heartbeat=record.header.started + WEEK)
    writer = Writer(folder, header)

    def counts(now):
        steps = int(now * STEPS_A_SECOND)
        return {"steps": steps, "episodes": steps // 200, "updates": steps // 100}

    def grown(number, now):
        return counts(now)["steps"] // 100 * ITEM // 8 if lists.get(int(number)) else 0

    for index in range(1, downsample.MOST_READINGS + 1):
        now = WEEK * index / downsample.MOST_READINGS
        extra = {number: grown(number, now) + noise.randrange(2_000_000) for number in usual.by_process}
        size = usual.bytes + sum(extra.values())
        sizes = {number: usual.by_process[number] + extra[number] for number in extra}
        room = {"limit": 16 * 10**9, "limit_source": "cgroup", "headroom": 16 * 10**9 - size}
        writer.add_reading(dataclasses.replace(usual, time=now, bytes=size, by_process=sizes, **room, **counts(now)))
    for number, seed in seeds.items():
        for index in range(1, 2 * downsample.MOST_CENSUSES + 1):
            now = WEEK * index / (2 * downsample.MOST_CENSUSES) - noise.random() * 60
            nodes, more = [Node(*row) for row in seed["nodes"]], grown(number, now)
            for at in lists[number]:
                items, holder = nodes[at], nodes[nodes[at].parent - 1]
                nodes[at] = items._replace(bytes=items.bytes + more, objects=items.objects + more // ITEM)
                nodes[items.parent - 1] = holder._replace(items=holder.items + more // ITEM)
            resident = seed["resident"] + more + noise.randrange(2_000_000)
            writer.add_census(number, {**seed, **counts(now), "time": now, "nodes": nodes, "resident": resident})
        for index in range(1, 4 * downsample.MOST_EVENTS):
            now = WEEK * index / (4 * downsample.MOST_EVENTS)
            facts = {"calls": index, "microseconds": 90_000 * index, "bytes": 40_000 * index}
            stack = [Place(f"{header.folder}/train.py", 12, "step", 1)]
            writer.add_event(
                Event(number, "collect", now, counts(now)["steps"], counts(now)["updates"], stack, facts), 0
            )
    for (file, line), text in record.source_lines.items():
        writer.add_source_line(file, line, text)
    writer.commit(header, [dataclasses.replace(process, last_seen=WEEK) for process in record.processes])
    writer.close()
    return writer.path


def _traces(census):
    nodes = [Node(*row) for row in census["nodes"]]
    return [at for at, node in enumerate(nodes) if node.edge == ITEMS and nodes[node.parent - 1].name == "traces"]


def timed(*arguments):
    """Seconds, and the peak of resident bytes."""
    began = time.perf_counter()
    process = subprocess.Popen([*CAULK, "report", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"caulk report {arguments} failed"
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def loads(page: Path, repeats: int) -> list[float]:
    """Seconds from the navigation to the first frame with the charts in it, each in a new tab."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser, seconds = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        for _ in range(repeats):
            tab = browser.new_page()
            tab.goto(page.as_uri())
            tab.wait_for_selector("#chart canvas")
            seconds.append(tab.evaluate("new Promise(go => requestAnimationFrame(() => go(performance.now())))") / 1000)
            tab.close()
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the records and the page; those in it are used again")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        week, page = folder / "week", folder / "week.html"
        if not week.exists():
            week.mkdir(parents=True)
            stretch(record_a_short_run(folder, 8), week)
        record = store.read(file := store.find_all(week)[0])
        nodes = [len(census.nodes) for group in record.censuses.values() for census in group]
        print(
            f"{len(record.processes)} processes, {len(record.readings)} samples, {len(record.events)} events, "
            f"{len(nodes)} censuses of {min(nodes)} to {max(nodes)} nodes: {units.size(file.stat().st_size)}"
        )

        def show(name, seconds, more=""):
            print(f"{name:24} median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s{more}")

        for name, extra in {
            "report": [],
            "--html --redact": ["--html", page, "--redact"],
            "--html": ["--html", page],
        }.items():
            seconds, peaks = zip(*(timed(week, *extra) for _ in range(options.repeats)), strict=True)
            show(name, seconds, f", {units.size(max(peaks))} of memory")
        show("the page in Chromium", loads(page, options.repeats), f", {units.size(page.stat().st_size)}")


if __name__ == "__main__":
    main()
