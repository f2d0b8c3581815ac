"""Attaches to seeded training again and again, and kills caulk in half of the attaches.

The exit status is 1 if a program hangs, fails, writes on stderr, keeps the probe, or ends a round with other weights
than a program that was left alone, or if an attach that is not killed fails.
"""

import argparse
import importlib.util
import math
import os
import random
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import caulk.cli.attach
from caulk.record import store
from caulk.workflows.attach.image import Memory

WORKLOADS = Path(__file__).with_name("attach_workloads.py")
NAMES, FRAMEWORKS = ("threads", "workers", "signals", "blocked"), ("torch", "jax")
PATIENCE = 60  # seconds, before it is a hang
ATTACHES_A_PROGRAM = 10  # the first has most to do, so the program is started anew now and then
LONGEST_STAY = 0.15  # seconds, from when the probe is in, or for "killed early" from the start
FATES = {"leaves": 10, "killed with the probe in": 6, "killed early": 2, "killed at a write": 2}  # with their odds
MOST_WRITES = 16  # about as many as a trap takes
COLUMNS = ("attaches", "killed", "probe got in", "rounds", "other weights", "hangs", "failures")


class Hang(Exception):
    pass


class Program:
    def __init__(self, python: str, name: str) -> None:
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
        if python != sys.executable:  # it gets our NumPy, and has no caulk
            environment["PYTHONPATH"] = str(Path(importlib.util.find_spec("numpy").origin).parent.parent)
        self._errors = tempfile.TemporaryFile()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self.process = subprocess.Popen([python, WORKLOADS, name], env=environment, start_new_session=True, **pipes)
        self._output = b""
        self.wait_for_a_round()

    @property
    def hashes(self) -> list[bytes]:
        return self._output.split()

    def wait_for_a_round(self) -> None:
        for seconds in (0, PATIENCE):  # first what it has printed already
            if select.select([self.process.stdout], [], [], seconds)[0]:
                self._output += os.read(self.process.stdout.fileno(), 1 << 20)
            elif seconds:
                raise Hang

    def has_a_probe(self) -> bool:
        return bool(counter_pages(self))

    def finish(self) -> str:
        """Waits for the probe to go, and then for the program to end. Returns what went wrong."""
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and self.has_a_probe():
            if time.monotonic() > deadline:
                return "the probe stayed"
            time.sleep(0.02)
        self.wait_for_a_round()
        self._output += self.process.communicate(timeout=PATIENCE)[0]
        self._errors.seek(0)
        errors = self._errors.read().decode(errors="replace")
        return f"status {self.process.returncode}: {errors}" if self.process.returncode or errors else ""

    def kill(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def die_at_write(number: int) -> None:
    write, left = Memory.write, iter(range(number))

    def write_or_die(*arguments):
        if next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        write(*arguments)

    Memory.write = write_or_die


def start_caulk(program: Program, folder: Path, writes: int | None) -> int:
    """Runs `caulk attach` in a fork of this process, which saves its imports. It dies after so many `writes`."""
    if pid := os.fork():
        return pid
    try:
        for fd in (1, 2):
            os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), fd)
        if writes is not None:
            die_at_write(writes)
        os._exit(caulk.cli.main(["attach", str(program.process.pid), "--for", "20s", "--out", str(folder / "run")]))
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def attach(program: Program, chance: random.Random, counts: Counter) -> None:
    fate = chance.choices(list(FATES), list(FATES.values()))[0]
    stay, writes = chance.uniform(0, LONGEST_STAY), chance.randrange(MOST_WRITES)
    with tempfile.TemporaryDirectory() as name:
        folder, before, got_in, began = Path(name), counter_pages(program), False, time.monotonic()
        pid = start_caulk(program, folder, writes if fate == "killed at a write" else None)
        due = began + stay if fate == "killed early" else math.inf
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            if not got_in and (got_in := bool(counter_pages(program) - before)):
                due = min(due, time.monotonic() + stay)
            if time.monotonic() > began + PATIENCE:
                os.kill(pid, signal.SIGKILL)
            elif time.monotonic() > due:
                os.kill(pid, signal.SIGINT if fate == "leaves" else signal.SIGKILL)
                due = math.inf
            time.sleep(0.004)
        if fate == "leaves" and (ended[1] or not store.read(store.find_all(folder / "run")[0]).processes[0].python):
            counts["failures"] += 1
            print(f"The attach failed, with status {ended[1]}:\n{(folder / 'log').read_text()}", file=sys.stderr)
    counts.update({"attaches": 1, "killed": fate != "leaves", "probe got in": got_in})


def counter_pages(program: Program) -> set[bytes]:
    """Each probe that starts maps a new one."""
    lines = Path(f"/proc/{program.process.pid}/maps").read_bytes().splitlines()
    return {line.split()[4] for line in lines if b"caulk-counters" in line}


def stress(python: str, name: str, attaches: int, chance: random.Random) -> Counter:
    alone, counts = Program(python, name), Counter()
    if problem := alone.finish():
        sys.exit(f"{name} fails without caulk, with {problem}")
    while counts["attaches"] < attaches:
        program = Program(python, name)
        try:
            for _ in range(min(ATTACHES_A_PROGRAM, attaches - counts["attaches"])):
                if program.process.poll() is None:
                    attach(program, chance, counts)
                    program.wait_for_a_round()
            if problem := program.finish():
                counts["failures"] += 1
                print(f"{name}: {problem}", file=sys.stderr)
        except (Hang, subprocess.TimeoutExpired):
            counts["hangs"] += 1
        finally:
            program.kill()
        counts["rounds"] += len(program.hashes)
        counts["other weights"] += sum(found != alone.hashes[0] for found in program.hashes)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    installed = [*NAMES, *filter(importlib.util.find_spec, FRAMEWORKS)]
    parser.add_argument("workloads", nargs="*", default=installed, help=f"by default: {' '.join(installed)}")
    parser.add_argument("--python", default=sys.executable, help="runs the programs; of this Python's version")
    parser.add_argument("--attaches", type=int, default=40, help="for each workload")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    version = subprocess.check_output([options.python, "--version"], text=True).strip()
    print(f"| {version} | {' | '.join(COLUMNS)} |", flush=True)
    total = Counter()
    for name in options.workloads:
        counts = stress(options.python, name, options.attaches, random.Random(f"{options.seed} {version} {name}"))
        print(f"| {name} | {' | '.join(str(counts[column]) for column in COLUMNS)} |", flush=True)
        total.update(counts)
    print(f"| all | {' | '.join(str(total[column]) for column in COLUMNS)} |")
    return int(any(total[column] for column in COLUMNS[-3:]) or not total["probe got in"])


if __name__ == "__main__":
    sys.exit(main())
