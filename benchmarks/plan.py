"""How near `caulk plan` comes to a job's real peak, from a twentieth of it.

python benchmarks/plan.py [--peaks FILE] [NAME...]

The real peak is that of the job run to its end without caulk: the anonymous and shared memory of its processes, with
shared pages counted once, read 50 times a second. FILE keeps those peaks between runs.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from plan_workloads import STEPS

SCRIPT = str(Path(__file__).with_name("plan_workloads.py").absolute())
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}


def tree_bytes(root):
    processes = [root, *root.children(recursive=True)]
    file, fields = ("smaps_rollup", "Pss_(?:Anon|Shmem)") if processes[1:] else ("status", "Rss(?:Anon|Shmem)")
    texts = (Path(f"/proc/{process.pid}/{file}").read_text() for process in processes)
    return sum(1024 * int(size) for text in texts for size in re.findall(rf"{fields}:\s+(\d+)", text))


def real_peak(name):
    job, peak = psutil.Popen([sys.executable, SCRIPT, name], env=ENVIRONMENT, stderr=subprocess.DEVNULL), 0
    while job.poll() is None:
        with contextlib.suppress(OSError, psutil.Error):
            peak = max(peak, tree_bytes(job))
        time.sleep(0.02)
    assert job.returncode == 0, name
    return peak


def planned(name, steps):
    """The plan from a run that is cut at a twentieth of the steps, less a margin for the time that the cut takes."""
    with tempfile.TemporaryDirectory() as folder:
        caulk = [sys.executable, "-m", "caulk"]
        run = [*caulk, "run", "--out", folder, "--steps", str(steps // 21), SCRIPT, name]
        subprocess.run(run, env=ENVIRONMENT, capture_output=True, check=True)
        done = subprocess.run([*caulk, "plan", "--json", "--steps", str(steps), folder], capture_output=True)
    return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peaks", type=Path)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    peaks = json.loads(options.peaks.read_text()) if options.peaks and options.peaks.exists() else {}
    print("| Job | Seen | Plan | Range | Real peak | Error | Request |\n|---|---|---|---|---|---|---|")
    for job, steps in STEPS.items():
        name = job.__name__
        if options.names and name not in options.names:
            continue
        peak = peaks[name] = peaks.get(name) or real_peak(name)
        if options.peaks:
            options.peaks.write_text(json.dumps(peaks))
        plan = planned(name, steps)
        needs, least, most, request = (
            (plan[f"{field}_bytes"] or 0) / 1e6 for field in ("needs", "least", "most", "request")
        )
        print(
            f"| `{name}` | {(plan['steps_seen'] or 0) / steps:.1%} | {needs:,.0f} MB | {least:,.0f} to {most:,.0f} | "
            f"{peak / 1e6:,.0f} MB | {needs * 1e6 / peak - 1:+.1%} | {request:,.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
