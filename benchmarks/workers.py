"""What caulk costs as the workers multiply: paced workers, each with a small heap, and a leak in one of them."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import caulk
from caulk.record import store

TRAINER = """
import multiprocessing, sys, time
import caulk

def work(number, end):
    table, kept = [(index / 7,) for index in range(20_000)], []
    while time.monotonic() < end:
        caulk.step()
        if number == 0:
            kept.append(b"x" * (20_000 + len(kept) % 2))
        time.sleep(0.05)

end, context = time.monotonic() + float(sys.argv[2]), multiprocessing.get_context("fork")
workers = [context.Process(target=work, args=(number, end)) for number in range(int(sys.argv[1]))]
[worker.start() for worker in workers]
[worker.join() for worker in workers]
"""


def measure(workers: int, seconds: float) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "train.py").write_text(TRAINER)
        command = [sys.executable, "-m", "caulk", "run", "--out", "run", "train.py", str(workers), str(seconds + 2)]
        supervisor = psutil.Popen(command, cwd=scratch, stderr=subprocess.DEVNULL)
        spent = []
        for _ in range(2):
            time.sleep(seconds / 2)
            spent.append(sum(supervisor.cpu_times()[:4]))
        size = supervisor.memory_info().rss
        supervisor.wait()
        file = store.find_all(Path(scratch, "run"))[0]
        censuses = sum(process.census_seconds for process in store.read(file).processes)
        leaks = [found.holder for found in caulk.open_run(file).verdict.findings if found.severity == "leak"]
        return [
            f"{(spent[1] - spent[0]) / (seconds / 2):.1%}",
            f"{size / 1e6:.0f} MB",
            f"{censuses / workers:.2f} s",
            f"{file.stat().st_size / 1e6:.1f} MB",
            ", ".join(map(str, leaks)),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workers", type=int, nargs="*", default=[8, 80])
    parser.add_argument("--seconds", type=float, default=120, help="the supervisor is timed in the second half")
    options = parser.parse_args()
    print("| Workers | Supervisor, of a core | Its memory | Censuses of each | Record | Leaks |\n" + "|---" * 6 + "|")
    for workers in options.workers:
        print(f"| {workers} | {' | '.join(measure(workers, options.seconds))} |", flush=True)


if __name__ == "__main__":
    main()
