"""What an attach leaves behind: two CartPole loops take turns on one core, and caulk has been in one of them."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

import psutil

LOOP = """
import select, sys, time
import gymnasium

def steps(count):
    for step in range(count):
        if any(env.step(step % 2)[2:4]):
            env.reset(seed=0)

env = gymnasium.make("CartPole-v1")
env.reset(seed=0)
print(flush=True)
while not select.select([0], [], [], 0.001)[0]:
    steps(10)
for line in sys.stdin:
    began = time.thread_time()
    steps(2000)
    print(time.thread_time() - began, flush=True)
"""
TURNS = 40


def turn(loop: psutil.Popen) -> float:
    print(file=loop.stdin, flush=True)
    return float(loop.stdout.readline())


def measure() -> tuple[float, int]:
    """The ratio of the two loops' CPU times, and the difference in their anonymous memory."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    loops = visited, plain = [psutil.Popen([sys.executable, "-c", LOOP], **pipes) for _ in range(2)]
    for loop in loops:
        loop.stdout.readline()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "caulk", "attach", str(visited.pid), "--for", "1s", "--out", folder]
        assert " steps, " in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for loop in loops:
        loop.cpu_affinity([min(os.sched_getaffinity(0))])
    ratio = statistics.median(turn(visited) / turn(plain) for _ in range(TURNS))
    first, second = (loop.memory_info().rss - loop.memory_info().shared for loop in loops)
    for loop in loops:
        loop.communicate()
    return ratio, first - second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=7)
    ratios, sizes = zip(*(measure() for _ in range(parser.parse_args().pairs)), strict=True)
    print(f"CPU time afterwards: {statistics.median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f})")
    print(f"Memory left behind: {statistics.median(sizes) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
