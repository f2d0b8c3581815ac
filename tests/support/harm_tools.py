"""Shared by the tests that training is unharmed."""

import sys

from caulk.record import store

LEAK = """
    import ctypes, os, sys
    from pace import paced
    kept = []
    for step in paced():
        kept.append(b"x" * (20_000 + step % 2))
    print(len(kept), flush=True)
"""


def record_of(project):
    return store.read(next(project.folder.glob(".caulk/*/*.sqlite")))


def censuses_taken(project):
    return sum(map(len, record_of(project).censuses.values()))


def assert_same(project, *arguments, **options):
    """Python with these arguments prints and ends the same under caulk. Returns what it printed."""
    plain = project.python(*arguments, **options)
    watched = project.caulk("run", "--", sys.executable, *arguments, **options)
    assert (watched.stdout, watched.returncode) == (plain.stdout, 0), watched.stderr
    assert watched.stderr.startswith(plain.stderr) and "Traceback" not in watched.stderr.removeprefix(plain.stderr)
    return plain.stdout


def assert_leak_is_found(project, line=5):
    report = project.report()
    leaks = [(found["holder"], found["site"]["line"]) for found in report["findings"] if found["severity"] == "leak"]
    assert leaks == [("kept[*]", line)], report
    return report
