"""What a native stack adds to a sample: `python benchmarks/unwinding.py`. It needs a C compiler.

Two lines call the same C function in turns. Its blocks are so large that each is sampled. One line also leaks, so it is
chased and the other is not.
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import caulk
from caulk.record import store

DEPTH, CALLS, TURNS = 16, 2000, 400
LIBRARY = r"""
#include <stdlib.h>
#include <string.h>
static void *volatile last;
void allocate(int depth, int calls, size_t leaked) {
    if (depth > 1) allocate(depth - 1, calls, leaked);
    for (; depth == 1 && calls; calls--) free(last = malloc(8 << 20));
    if (depth == 1 && leaked) last = memset(malloc(leaked), 1, leaked);
}
"""


def take_turns(library: str) -> None:
    allocate, chased, plain = ctypes.CDLL(library).allocate, [], []
    for _ in range(TURNS):
        caulk.step()
        began = time.thread_time()
        allocate(DEPTH, CALLS, 500_000)
        between = time.thread_time()
        allocate(DEPTH, CALLS, 0)
        plain.append(1e6 * (time.thread_time() - between) / CALLS)
        chased.append(1e6 * (between - began) / CALLS)
    for name, costs in (("not chased", plain), (f"chased, {DEPTH} frames", chased)):
        low, median, high = statistics.quantiles(costs[TURNS // 4 :])
        print(f"{name}: {median:.2f} µs for a sampled malloc and its free (quartiles {low:.2f} and {high:.2f})")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        library, run = f"{folder}/libdeep.so", Path(folder, "run")
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-xc", "-", "-o", library], input=LIBRARY.encode(), check=True)
        command = [sys.executable, "-m", "caulk", "run", "--out", str(run), __file__, library]
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
        (blocks,) = store.read(next(run.glob("*.sqlite"))).censuses[1][-1].native_blocks
        print(f"The leak's stack has {len(blocks.frames)} frames.")


if __name__ == "__main__":
    take_turns(sys.argv[1]) if sys.argv[1:] else main()
