"""Peak memory and speed of three DQNs, with no cleanup, with gc.collect() on a schedule, and with the governor.

The four runs of a workload take short turns on one core, so that the machine's moods reach them all alike.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).with_name("governed_dqn.py")
WORKLOADS = ("cycles", "churn", "healthy")
CLEANUPS = {"none": "no cleanup", "episode": "collect every episode", "five": "collect every 5", "governor": "governor"}
TURN = 100  # steps


def one_round(workload: str, steps: int) -> dict[str, tuple[float, float]]:
    """For each cleanup, its peak bytes and its steps a CPU second."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    runs = {name: subprocess.Popen([sys.executable, SCRIPT, workload, name, str(TURN)], **pipes) for name in CLEANUPS}
    seconds = dict.fromkeys(runs, 0.0)
    for run in runs.values():
        run.stdout.readline()
    for _ in range(steps // TURN):
        for name in random.sample(list(runs), len(runs)):
            runs[name].stdin.write("\n")
            seconds[name] += float(runs[name].stdout.readline())
    ends = {name: run.communicate()[0].split() for name, run in runs.items()}
    assert len({weights for _, weights in ends.values()}) == 1, "a cleanup changed what was learned"
    return {name: (int(ends[name][0]), steps / seconds[name]) for name in runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("| DQN | Cleanup | Peak | Against the lowest | Steps a second | Against the best |\n" + "|---" * 6 + "|")
    for workload in options.workloads:
        rounds = [one_round(workload, options.steps) for _ in range(options.rounds)]
        peaks, speeds = (
            {name: statistics.median(r[name][index] for r in rounds) for name in CLEANUPS} for index in (0, 1)
        )
        paces = {name: [r[name][1] / r["none"][1] for r in rounds] for name in CLEANUPS}
        best = max(map(statistics.median, paces.values()))
        for name, label in CLEANUPS.items():
            ratios = [pace / best for pace in paces[name]]
            pace = f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
            memory = f"{peaks[name] / 1e6:,.0f} MB | {peaks[name] / min(peaks.values()):.2f}"
            print(f"| {workload} | {label} | {memory} | {speeds[name]:,.0f} | {pace} |", flush=True)


if __name__ == "__main__":
    main()
