"""The time and memory of `caulk report` on a job of many hosts, each with 20 processes and a full, week-long record.

The records are those of week.py, for a trainer and 19 workers, under each host's name. A finished job has each
supervisor's conclusion in its record. One that is still running has an earlier one, unless it is in its first minute.
"""

import argparse
import contextlib
import json
import shutil
import sqlite3
import tempfile
import time
from pathlib import Path

import psutil
from week import CAULK, record_a_short_run, stretch

from caulk import units
from caulk.record import store
from caulk.record.writer import Writer
from caulk.workflows.runs.merge import leave_conclusion

PROCESSES = 20


class Reopened(Writer):
    def __init__(self, path: Path) -> None:
        self.path, self._db = path, sqlite3.connect(path)


def spread(week: Path, folder: Path, hosts: int, state: str) -> None:
    folder.mkdir()
    for number in range(hosts):
        host = f"host-{number:03}"
        file = Path(shutil.copy(week, store.path_for(folder, host, f"task {number}")))
        with contextlib.closing(sqlite3.connect(file)) as db, db:
            header = json.loads(db.execute("SELECT json FROM header").fetchone()[0])
            header |= {"host": host, "part": f"task {number}", "started": header["started"] + 1000 * number}
            header |= {"ended": "running", "seconds": header["seconds"] + 300} if state != "finished" else {}
            db.execute("UPDATE header SET json = ?", [json.dumps(header)])
            db.execute(
                "UPDATE conclusion SET json = replace(json, ?, ?)", [f'"{store.read_header(week).host}"', f'"{host}"']
            )
            if state == "running":
                db.execute("UPDATE conclusion SET json = json_set(json, '$.verdict.ended', 'running')")
            elif state == "unjudged":
                db.execute("DELETE FROM conclusion")


def measure(folder: Path) -> tuple[float, int, dict]:
    """Seconds, the peak of all its processes' resident memory together, and the report."""
    with tempfile.TemporaryFile() as output:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen([*CAULK, "report", folder, "--json"], stdout=output)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(member.memory_info().rss for member in (process, *process.children())))
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        output.seek(0)
        return seconds, peak, json.load(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--finished", type=int, nargs="*", default=[25, 50, 100], metavar="HOSTS")
    parser.add_argument("--running", type=int, nargs="*", default=[25, 50, 100], metavar="HOSTS")
    parser.add_argument("--unjudged", type=int, nargs="*", default=[10], metavar="HOSTS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        week = stretch(record_a_short_run(folder, PROCESSES - 1), folder)
        with contextlib.closing(Reopened(week)) as writer:
            leave_conclusion(writer, frozenset())
        print(f"Each host's record is {units.size(week.stat().st_size)}.")
        for state, counts in vars(options).items():
            for hosts in counts:
                spread(week, folder / "job", hosts, state)
                seconds, peak, report = measure(folder / "job")
                leaks = [len(finding["workers"]) for finding in report["findings"] if finding["severity"] == "leak"]
                processes = sum(node["processes"] for node in report["nodes"])
                print(
                    f"{state:9}{len(report['nodes']):4} hosts {processes:5} processes  {seconds:6.1f} s  "
                    f"{units.size(peak):>7}  leaks in {leaks} workers",
                    flush=True,
                )
                shutil.rmtree(folder / "job")


if __name__ == "__main__":
    main()
