"""The training loop's time under caulk and its peers, as ratios to plain Python from alternating runs."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOAD = Path(__file__).with_name("workload.py")
TOOLS = {
    "caulk": ["-m", "caulk", "run"],
    "memray": ["-m", "memray", "run", "--quiet", "--aggregate", "--output", "memray.bin"],
    "tracemalloc": ["-X", "tracemalloc=1"],
}


def seconds(prefix: list[str], workload: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *prefix, str(WORKLOAD), workload]
        return float(subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--workloads", nargs="+", choices=["dqn", "sac"], default=["dqn", "sac"])
    options = parser.parse_args()
    for workload in options.workloads:
        ratios: dict[str, list[float]] = {tool: [] for tool in options.tools}
        plain = [seconds([], workload)]
        for _ in range(options.rounds):
            for tool in options.tools:
                timed = seconds(TOOLS[tool], workload)
                plain.append(seconds([], workload))
                ratios[tool].append(timed / statistics.mean(plain[-2:]))  # the plain runs on either side
        print(f"{workload}: plain {statistics.median(plain):.1f} s ({min(plain):.1f} to {max(plain):.1f})")
        for tool, values in ratios.items():
            print(f"  {tool:12} {statistics.median(values):.3f}x ({min(values):.2f} to {max(values):.2f})", flush=True)


if __name__ == "__main__":
    main()
