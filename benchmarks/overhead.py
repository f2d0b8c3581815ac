"""The CPU time of training under caulk and its peers, as a ratio to plain Python's.

The same seeded run, plain and under a tool, does short turns of equal work side by side. Each has a core to itself, so
that what goes by the clock weighs as it does in a real run, and they change cores 50 times a second, so that the
machine's moods reach both alike. All the processes of each are counted, caulk's supervisor too.
"""

import argparse
import compileall
import contextlib
import os
import random
import select
import signal
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
from workload import TRAINING, WORKLOADS

import caulk

SCRIPT = Path(__file__).with_name("workload.py").absolute()
TOOLS = {
    "plain": [],
    "caulk": ["-m", "caulk", "run"],
    "forwarding": [],  # with forwarding.c preloaded
    "memray": ["-m", "memray", "run", "--quiet", "--aggregate", "--force", "--output", "memray.bin"],
    "tracemalloc": ["-X", "tracemalloc=1"],
}
BLOCKS = 10
SWAP, FEW_PROCESSES = 0.02, 10  # seconds; a larger tree takes longer to move, and so is moved less often
CORES = sorted(os.sched_getaffinity(0))[-2:]


class Block(NamedTuple):
    """Seconds of CPU time."""

    plain: float
    tool: float
    supervisor: float


def build_forwarding(folder: str) -> str:
    library, headers = os.path.join(folder, "forwarding.so"), sysconfig.get_path("include")
    flags = ["-O2", "-fno-plt", "-fno-builtin", "-shared", "-fPIC", f"-I{headers}"]
    subprocess.run(["cc", *flags, SCRIPT.with_name("forwarding.c"), "-o", library], check=True)
    return library


class Run:
    def __init__(self, tool: str, workload: str, folder: str, core: int, seed: int) -> None:
        preload = {"LD_PRELOAD": build_forwarding(folder)} if tool == "forwarding" else {}
        self.process = psutil.Popen(
            [sys.executable, *TOOLS[tool], SCRIPT, workload],
            cwd=folder,
            env={**os.environ, **preload, "PYTHONHASHSEED": str(seed)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            bufsize=1,
            start_new_session=True,
            preexec_fn=lambda: os.sched_setaffinity(0, {core}),
        )
        self.tree = [self.process]

    def wait(self) -> None:
        while (line := self.process.stdout.readline()) != "turn\n":
            assert line, f"{self.process.args} ended"

    def move_to(self, core: int) -> None:
        for process in self.tree:
            with contextlib.suppress(OSError):
                for thread in os.listdir(f"/proc/{process.pid}/task"):
                    os.sched_setaffinity(int(thread), {core})

    def seconds(self) -> tuple[float, float]:
        """Of all its processes, ended ones too; and of the first alone, which under caulk is the supervisor."""
        self.tree, each = [self.process, *self.process.children(recursive=True)], []
        for process in self.tree:
            with contextlib.suppress(psutil.Error, OSError):
                each.append(time.clock_gettime(~process.pid << 3 | 2) + sum(process.cpu_times()[2:4]))
        return sum(each), each[0]

    def close(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def take_turns(plain: Run, tool: Run, seconds: float) -> Block:
    """Has them take one turn, and more until the time is up."""
    before, end = (plain.seconds()[0], *tool.seconds()), time.monotonic() + seconds
    due = 0.0
    while not due or time.monotonic() < end:
        working = [plain, tool]
        for run in random.sample(working, 2):
            run.process.stdin.write("\n")
        while working:
            if time.monotonic() >= due:  # by the clock alone, or the slower run would be moved more often
                CORES.reverse()
                plain.move_to(CORES[0]), tool.move_to(CORES[1])
                due = time.monotonic() + SWAP * max(len(tool.tree) / FEW_PROCESSES, 1)
            ready = select.select([run.process.stdout for run in working], [], [], max(due - time.monotonic(), 0))[0]
            for run in [run for run in working if run.process.stdout in ready]:
                run.wait()
                working.remove(run)
    return Block(*(now - then for then, now in zip(before, (plain.seconds()[0], *tool.seconds()), strict=True)))


@contextlib.contextmanager
def started_pair(workload: str, tool: str, seed: int) -> Iterator[list[Run]]:
    """The plain run and the tool's, each waiting for its first turn."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        runs = [
            cleanup.enter_context(contextlib.closing(Run(name, workload, folder, core, seed)))
            for name, core in zip(("plain", tool), CORES, strict=True)
        ]
        for run in runs:
            run.wait()
        yield runs


def measure(workload: str, tool: str, warm_up: float, seconds: float, seed: int) -> tuple[Block, list[Block]]:
    with started_pair(workload, tool, seed) as runs:
        return take_turns(*runs, warm_up), [take_turns(*runs, seconds / BLOCKS) for _ in range(BLOCKS)]


def ratio(starts: list[list[Block]], digits: int) -> str:
    """With its 95% interval, from resampling the starts, and the blocks within each."""

    def of(chosen: list[list[Block]]) -> float:
        return statistics.mean(sum(b.tool for b in blocks) / sum(b.plain for b in blocks) for blocks in chosen)

    draws = [
        of([random.choices(blocks, k=BLOCKS) for blocks in random.choices(starts, k=len(starts))]) for _ in range(2000)
    ]
    cuts = statistics.quantiles(draws, n=40)
    return f"{of(starts):.{digits}f}x ({cuts[0]:.{digits}f} to {cuts[-1]:.{digits}f})"


def row(workload: str, options: argparse.Namespace) -> list[str]:
    results = [measure(workload, options.tool, options.warm_up, options.seconds, n) for n in range(options.starts)]
    timed = [block for _, blocks in results for block in blocks]
    supervisor = sum(block.supervisor for block in timed) / sum(block.plain for block in timed)
    cells = [
        ratio([blocks for _, blocks in results], 3),
        f"{supervisor:.2%}" if options.tool == "caulk" else "",
        f"{statistics.mean(early.tool - early.plain for early, _ in results):.1f} s",
    ]
    for peer in ("memray", "tracemalloc") if options.peer_seconds else ():
        cells.append(ratio([measure(workload, peer, options.peer_seconds / 4, options.peer_seconds, 0)[1]], 2))
    return cells


def launch(pairs: int = 15) -> float:
    """The median of what caulk adds before a script's first line."""
    compileall.compile_dir(Path(caulk.__file__).parent, quiet=1)  # as pip does
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "now.py").write_text("import time; print(time.monotonic())")

        def delay(tool: str) -> float:
            began = time.monotonic()
            done = subprocess.run([sys.executable, *TOOLS[tool], "now.py"], cwd=folder, capture_output=True)
            return float(done.stdout) - began

        return statistics.median(delay("caulk") - delay("plain") for _ in range(pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=[*TRAINING, "bare", "leak"])
    parser.add_argument(
        "--tool",
        choices=("caulk", "forwarding", "plain"),
        default="caulk",
        help="forwarding shows the cost of hooks that do nothing, and plain the method's noise",
    )
    parser.add_argument("--starts", type=int, default=1, help="how many times each pair of runs is started")
    parser.add_argument("--warm-up", type=float, default=100, help="seconds, before caulk's run is timed")
    parser.add_argument("--seconds", type=float, default=40, help="for which it is timed")
    parser.add_argument("--peer-seconds", type=float, default=4, help="the same for the peers; 0 leaves them out")
    options = parser.parse_args()
    if len(CORES) < 2:
        parser.error("this needs two cores, with nothing else running on them")
    print(f"Launch: {launch():.2f} s\n")
    print(f"| Workload | {options.tool} | Of that, the supervisor | Added in the warm-up | memray | tracemalloc |")
    print("|---" * 6 + "|")
    for workload in options.workloads:
        print(f"| {workload} | {' | '.join(row(workload, options))} |", flush=True)


if __name__ == "__main__":
    main()
