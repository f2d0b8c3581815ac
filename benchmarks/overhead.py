"""The CPU time of training under caulk and its peers, as a ratio to plain Python's.

The same seeded run, plain and under a tool, takes short turns on one core, so that the machine's moods reach both
alike. All the processes of each are counted, caulk's supervisor too. That and the censuses go by the clock, which also
runs during the plain run's turns, so they weigh twice what they do in a run that has a core to itself.
"""

import argparse
import contextlib
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from workload import WORKLOADS

SCRIPT = Path(__file__).with_name("workload.py").absolute()
TOOLS = {
    "plain": [],
    "caulk": ["-m", "caulk", "run"],
    "memray": ["-m", "memray", "run", "--quiet", "--aggregate", "--force", "--output", "memray.bin"],
    "tracemalloc": ["-X", "tracemalloc=1"],
}
BLOCKS = 10


class Run:
    def __init__(self, tool: str, workload: str, folder: str) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        command = [sys.executable, *TOOLS[tool], SCRIPT, workload]
        self.process = psutil.Popen(command, cwd=folder, bufsize=1, start_new_session=True, **pipes)

    def wait(self) -> None:
        while (line := self.process.stdout.readline()) != "turn\n":
            assert line, f"{self.process.args} ended"

    def turn(self) -> None:
        self.process.stdin.write("\n")
        self.wait()

    def seconds(self) -> tuple[float, float]:
        """Of all its processes, ended ones too; and of the first alone, which under caulk is the supervisor."""
        each = []
        for process in (self.process, *self.process.children(recursive=True)):
            with contextlib.suppress(psutil.Error, OSError):
                each.append(time.clock_gettime(~process.pid << 3 | 2) + sum(process.cpu_times()[2:4]))
        return sum(each), each[0]

    def close(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def take_turns(runs: dict[str, Run], seconds: float) -> dict[str, tuple[float, float]]:
    before, end = {name: run.seconds() for name, run in runs.items()}, time.monotonic() + seconds
    while time.monotonic() < end:
        for run in random.sample(list(runs.values()), len(runs)):
            run.turn()
    return {name: tuple(b - a for a, b in zip(before[name], run.seconds(), strict=True)) for name, run in runs.items()}


def ratio(blocks: list[dict[str, tuple[float, float]]], tool: str) -> str:
    """With its 95% interval, from resampling the blocks."""

    def of(chosen: list[dict[str, tuple[float, float]]]) -> float:
        return sum(block[tool][0] for block in chosen) / sum(block["plain"][0] for block in chosen)

    cuts = statistics.quantiles([of(random.choices(blocks, k=len(blocks))) for _ in range(2000)], n=40)
    digits = 3 if tool == "caulk" else 2
    return f"{of(blocks):.{digits}f}x ({cuts[0]:.{digits}f} to {cuts[-1]:.{digits}f})"


def measure(workload: str, tools: list[str], warm_up: float, seconds: float) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        runs = {
            name: cleanup.enter_context(contextlib.closing(Run(name, workload, folder))) for name in ("plain", *tools)
        }
        for run in runs.values():
            run.wait()
        early, began = take_turns(runs, warm_up), time.monotonic()
        blocks = [take_turns(runs, seconds / BLOCKS) for _ in range(BLOCKS)]
        cells = [ratio(blocks, tool) for tool in tools]
        if tools == ["caulk"]:
            share = sum(block["caulk"][1] for block in blocks) / (time.monotonic() - began)
            cells += [f"{share:.2%}", f"{early['caulk'][0] - early['plain'][0]:.1f} s"]
    return cells


def launch(pairs: int = 15) -> float:
    """The median of what caulk adds before a script's first line."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "now.py").write_text("import time; print(time.monotonic())")

        def delay(tool: str) -> float:
            began = time.monotonic()
            return (
                float(subprocess.run([sys.executable, *TOOLS[tool], "now.py"], cwd=folder, capture_output=True).stdout)
                - began
            )

        return statistics.median(delay("caulk") - delay("plain") for _ in range(pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--warm-up", type=float, default=100, help="seconds, before caulk's run is timed")
    parser.add_argument("--seconds", type=float, default=60, help="for which it is timed")
    parser.add_argument("--peer-seconds", type=float, default=16, help="the same for the peers; 0 leaves them out")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"Launch: {launch():.2f} s\n")
    print(
        "| Workload | caulk | Supervisor, of a core | Added in the warm-up | memray | tracemalloc |\n"
        + "|---" * 6
        + "|"
    )
    for workload in options.workloads:
        cells = measure(workload, ["caulk"], options.warm_up, options.seconds)
        if options.peer_seconds:
            cells += measure(workload, ["memray", "tracemalloc"], options.peer_seconds / 4, options.peer_seconds)
        print(f"| {workload} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
