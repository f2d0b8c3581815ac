"""The CPU time of a short run under caulk, from its launch to its verdict, as a ratio to plain Python's.

The two runs take turns as in overhead.py, and then end by themselves. The last column is what the verdict states.
"""

import argparse
import contextlib
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from overhead import CORES, Run, take_turns
from workload import WORKLOADS

PR_SET_CHILD_SUBREAPER = 36


def end(run: Run) -> float:
    """Waits for all the processes of a run whose input has been closed, and returns their CPU time."""
    seconds = 0.0
    with contextlib.suppress(ChildProcessError):
        while True:
            seconds += sum(os.wait4(-run.process.pid, 0)[2][:2])
    return seconds


def measure(workload: str, seconds: float, turns: int | None, seed: int) -> tuple[float, float, float]:
    """The plain run's CPU time, the ratio, and the ratio by the verdict."""
    with tempfile.TemporaryDirectory() as folder:
        deadline = time.monotonic() + seconds
        runs = [Run(tool, workload, folder, core, seed) for tool, core in zip(("plain", "caulk"), CORES, strict=True)]
        for run in runs:
            run.wait()
        for _ in range(turns or 1):
            take_turns(*runs, 0 if turns else deadline - time.monotonic())
        for run in runs:
            run.process.stdin.close()
        plain, watched = map(end, runs)
        report = subprocess.check_output([sys.executable, "-m", "caulk", "report", "--json"], cwd=folder)
    stated = json.loads(report)["overhead"]
    return plain, watched / plain, 1 + stated["added_seconds"] / stated["program_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--seconds", type=float, default=60, help="the length of each run")
    parser.add_argument("--turns", type=int, help="a number of turns instead; `workers` takes 25 steps in each")
    parser.add_argument("--starts", type=int, default=3)
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a fork server outlives its program
    print("| Workload | Plain | caulk | Range | By the verdict |\n" + "|---" * 5 + "|")
    for workload in options.workloads:
        starts = [measure(workload, options.seconds, options.turns, seed) for seed in range(options.starts)]
        plain, ratio, stated = map(statistics.mean, zip(*starts, strict=True))
        ratios = sorted(start[1] for start in starts)
        cells = f"{plain:.0f} s | {ratio:.3f}x | {ratios[0]:.3f} to {ratios[-1]:.3f} | {stated:.3f}x"
        print(f"| {workload} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
