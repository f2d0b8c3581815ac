"""What caulk costs a program that keeps many blocks on a GPU. Exits 1 if a figure is above its target.

It needs only the host's side of torch, so it runs on the stand-in (`make bench-card`) as it does on a card.
"""

import argparse
import collections
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from caulk.record import store

MOST_BYTES_A_BLOCK, MOST_CENSUS_SHARE = 100, 0.05
FIRST_STEP, LAST_STEP, BLOCKS_A_STEP = 2000, 52_000, 4


def own_memory():
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("RssAnon"))


def fill_a_buffer():
    """A healthy run: a bounded buffer of tiny tensors. Prints how much the process has grown for each block."""
    import torch

    import caulk

    replay = collections.deque(maxlen=1_000_000)
    for step in range(LAST_STEP):
        if step == FIRST_STEP:
            before = own_memory()
        caulk.step()
        replay.append(tuple(torch.empty(4, device="cuda") for _ in range(BLOCKS_A_STEP)))
        time.sleep(0.0002)
    print((own_memory() - before) / (BLOCKS_A_STEP * (LAST_STEP - FIRST_STEP)))


def chain_a_graph(seconds):
    """A leaking run: a recurrent state that chains every step's graph. Prints the CPU time that caulk took in it."""
    import torch

    import caulk

    embed, mix = torch.nn.Linear(4, 512).cuda(), torch.nn.Linear(512, 512).cuda()
    observation, state = torch.zeros(1, 4, device="cuda"), torch.zeros(1, 512, device="cuda")
    end, worked = time.monotonic() + seconds, 0.0
    while time.monotonic() < end:
        before = time.thread_time()
        caulk.step()
        worked += time.thread_time() - before
        state = torch.tanh(embed(observation) + mix(state))
        time.sleep(0.0002)
    print(worked)


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout


def watched(*arguments):
    """What this script prints under `caulk run`, the report, and the censuses' share of the time."""
    with tempfile.TemporaryDirectory() as folder:
        printed = run("-m", "caulk", "run", "--out", folder, __file__, *arguments)
        report, record = run("-m", "caulk", "report", folder, "--json"), store.read(next(Path(folder).glob("*.sqlite")))
    share = max(process.census_seconds for process in record.processes) / record.header.seconds
    return printed, json.loads(report), share


def bytes_for_each_block(rounds):
    plain, added = [], []
    for _ in range(rounds):
        plain.append(float(run(__file__, "--be", "healthy")))
        printed, report, _ = watched("--be", "healthy")
        added.append(float(printed) - plain[-1])
    print(
        f"Host memory for each live block: {statistics.median(plain):.0f} B plainly, and caulk adds "
        f"{statistics.median(added):.1f} B ({min(added):.1f} to {max(added):.1f}). The verdict: {report['verdict']}."
    )
    return statistics.median(added) < MOST_BYTES_A_BLOCK and report["verdict"] == "bounded"


def census_share(seconds):
    worked, report, share = watched("--be", "leaking", "--seconds", str(seconds))
    found = [(finding["kind"], finding["memory"]) for finding in report["findings"] if finding["severity"] == "leak"]
    print(
        f"Censuses took {share:.1%} of {report['seconds']:.0f} s, with {report['steps']:,} steps "
        f"in one graph. With the counting of steps they took {float(worked) / report['seconds']:.1%} in CPU time. "
        f"The leaks: {found}."
    )
    return share < MOST_CENSUS_SHARE and ("autograd", "cuda:0") in found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["blocks", "censuses"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--be", choices=["healthy", "leaking"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.be:
        return fill_a_buffer() if options.be == "healthy" else chain_a_graph(options.seconds)
    are_blocks_cheap = options.only == "censuses" or bytes_for_each_block(options.rounds)
    are_censuses_rare = options.only == "blocks" or census_share(options.seconds)
    return int(not (are_blocks_cheap and are_censuses_rare))


if __name__ == "__main__":
    sys.exit(main())
