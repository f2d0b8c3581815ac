"""Where caulk's overhead goes, from `perf record` on both runs of a pair that take turns as in overhead.py.

Each column is a share of the plain run's CPU time. The program's own code slows down beside the hooks, with which it
shares the processor's caches and branch predictor. It needs Linux's perf, and a workload with one training process.
"""

import argparse
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from overhead import Run, started_pair, take_turns

WORKLOADS = ("dqn", "sac", "crossq", "torchrl", "atari", "bare", "leak")
PERF_STARTS_WITHIN = 1.0  # seconds


def start_perf(run: Run, file: Path) -> subprocess.Popen[bytes]:
    trainer = max(run.tree, key=lambda process: process.cpu_times().user)
    return subprocess.Popen(["perf", "record", "-q", "-F3000", "-e", "cpu-clock", "-p", str(trainer.pid), "-o", file])


def samples_by_part(file: Path) -> Counter[str]:
    report = ["perf", "report", "-i", file, "--stdio", "-q", "--fields", "sample,dso,symbol"]
    parts: Counter[str] = Counter()
    for line in filter(str.strip, subprocess.check_output(report, text=True).splitlines()):
        samples, library, *_, function = line.split()
        if library.startswith("_preload."):
            part = "malloc"
        elif library.startswith("_core."):
            part = "python" if function.startswith(("object_", "memory_", "careful_free")) else "probe"
        else:
            part = "program"
        parts[part] += int(samples)
    return parts


def row(workload: str, warm_up: float, seconds: float) -> list[float]:
    with tempfile.TemporaryDirectory() as folder, started_pair(workload, "caulk", seed=0) as runs:
        take_turns(*runs, warm_up)
        files = [Path(folder, "plain.perf"), Path(folder, "caulk.perf")]
        recorders = list(map(start_perf, runs, files))
        time.sleep(PERF_STARTS_WITHIN)
        block = take_turns(*runs, seconds)
        for recorder in recorders:
            recorder.send_signal(signal.SIGINT)
            recorder.wait()
        plain, watched = map(samples_by_part, files)
    added = [(watched[part] - plain[part]) / plain.total() for part in ("malloc", "python", "probe", "program")]
    return [*added, block.supervisor / block.plain]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--warm-up", type=float, default=100, help="seconds, before the runs are profiled")
    parser.add_argument("--seconds", type=float, default=20, help="for which they are profiled")
    options = parser.parse_args()
    print("| Workload | Hooks on `malloc` | On Python's allocator | Rest of the probe | Program's code | Supervisor |")
    print("|---" * 6 + "|")
    for workload in options.workloads:
        shares = row(workload, options.warm_up, options.seconds)
        print(f"| {workload} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
