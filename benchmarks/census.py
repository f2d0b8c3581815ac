"""What a whole census costs on heaps of several shapes: `python benchmarks/census.py [HEAP ...] [--objects N]`.

Each heap is built in a process of its own under `caulk run`, so the sampler is on. The pause is the thread's CPU time,
the median of three. Scratch is the rise in the peak resident size during a census. `--idle` gives instead the memory
that the probe adds to a process between censuses.
"""

from __future__ import annotations

import argparse
import collections
import gc
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Step:
    def __init__(self, index: int, before: Step | None = None) -> None:
        self.index, self.reward, self.before = index + 1000, index / 7, before


def usual(count: int) -> Any:
    import stable_baselines3

    return stable_baselines3.DQN("MlpPolicy", "CartPole-v1", device="cpu").learn(300)


def transitions(count: int) -> Any:
    import numpy as np

    states = [np.zeros(4, np.float32) for _ in range(count // 4 + 1)]
    return collections.deque((states[i], i + 1000, i / 7, states[i + 1], False) for i in range(count // 4))


def shuffled(count: int) -> Any:
    items = [(index / 7,) for index in range(count // 2)]
    random.Random(0).shuffle(items)
    return items


def chain(count: int) -> Any:
    last = None
    for index in range(count // 3):
        last = Step(index, last)
    return last


def garbage(count: int) -> None:
    for index in range(count // 3):
        step = Step(index)
        step.before = step


def tensors(count: int) -> Any:
    import torch

    return [torch.zeros(4) for _ in range(count // 10)]


def threads(count: int) -> None:
    def wait(event: threading.Event, kept: list[float]) -> None:
        event.wait()

    for _ in range(count // 5000):
        threading.Thread(target=wait, args=(threading.Event(), [0.0] * 100), daemon=True).start()


def sites(count: int) -> Any:
    kept: list[bytes] = []
    lines = "keep(bytes(size))\n" * 100
    for file in range(count // 20_000):
        exec(compile(lines, f"site_{file}.py", "exec"), {"keep": kept.append, "size": 200_000})
    return kept


HEAPS: dict[str, Callable[[int], Any]] = {
    "usual": usual,
    "tuples": lambda count: [(index / 7,) for index in range(count // 2)],
    "shuffled": shuffled,
    "transitions": transitions,
    "instances": lambda count: [Step(index) for index in range(count // 3)],
    "dicts": lambda count: [{"step": index + 1000, "reward": index / 7} for index in range(count // 3)],
    "table": lambda count: {(index + 1000, 1): index / 7 for index in range(count // 3)},
    "chain": chain,
    "garbage": garbage,
    "tensors": tensors,  # a tenth as many
    "threads": threads,  # one for 5,000 objects
    "sites": sites,  # a line that allocates for 200 objects
}


def status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure(name: str, count: int) -> None:
    from caulk.native import _core

    gc.disable()
    heap = HEAPS[name](count)  # noqa: F841 (the census finds it here)
    pauses, scratch = [], 0
    for _ in range(3):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, began = status("VmRSS"), time.thread_time()
        os.close(_core.write_census())
        pauses.append(time.thread_time() - began)
        scratch = max(scratch, status("VmHWM") - before)
    print(json.dumps({"pause": statistics.median(pauses), "scratch": scratch, "own": status("RssAnon")}), flush=True)
    os._exit(0)


def idle(name: str, count: int) -> None:
    import caulk

    heap = HEAPS[name](count)  # noqa: F841
    for _ in range(300):
        caulk.step()
        time.sleep(0.01)
    print(json.dumps({"own": status("RssAnon") + status("RssShmem")}), flush=True)
    os._exit(0)


def child(*arguments: str, watched: bool = True) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        caulk = ["-m", "caulk", "run", "--out", folder] if watched else []
        done = subprocess.run([sys.executable, *caulk, __file__, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heaps", nargs="*", metavar="HEAP", help=", ".join(HEAPS))
    parser.add_argument("--objects", type=int, action="append")
    parser.add_argument("--idle", action="store_true")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        (idle if options.idle else measure)(options.heaps[0], options.objects[0])
    for name in options.heaps or HEAPS:
        cells = []
        for count in (options.objects or [2_000_000, 20_000_000])[: 1 if name == "usual" else None]:
            arguments = ("--inside", name, "--objects", str(count))
            if options.idle:
                added = child(*arguments, "--idle")["own"] - child(*arguments, "--idle", watched=False)["own"]
                cells.append(f"{count:>10,}: {added / 1e6:5.1f} MB added")
            else:
                found = child(*arguments)
                sizes = f"{found['scratch'] / 1e6:4.0f} MB beside {found['own'] / 1e6:4.0f} MB"
                cells.append(f"{count:>10,}: {1000 * found['pause']:5.0f} ms, {sizes}")
        print(f"{name:12}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
