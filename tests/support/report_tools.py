"""Records for the tests of reports. Each is made once in a test process, and never changed."""

import contextlib
import dataclasses
import json
import re
import shutil
import sqlite3
import zlib
from pathlib import Path

import pytest
from project import Project

from caulk.record import store
from caulk.record.writer import Writer

MARKUP = "</script><img src=x onerror=alert(1)>[bold red]\x1b[2J\u202e"
FOLDER, SCRIPT, HELPER, KEY, SOURCE = "canary folder", "canary_script.py", "canary_lib", "canary_key", "canary_source"
LEAKY = f"""
    import collections, gc, os, time
    import numpy as np
    os.environ["NUMPY_MADVISE_HUGEPAGE"] = "1"
    from {HELPER}.store import Store
    from pace import paced

    Frame = type({MARKUP!r}, (), {{}})
    traces, ring, cache = Store(), collections.deque(maxlen=4000), [np.ones(1000) for _ in range(1000)]
    if not (worker := os.fork()):
        time.sleep(3)
        os._exit(0)
    for step in paced(1000, 4):
        traces.add(Frame())
        ring.append(np.ones(1000))
        cache.pop()
        if step % 300 == 150:
            gc.collect()
    os.waitpid(worker, 0)
"""
STORE = f"""
    import numpy as np

    class Store:
        def __init__(self):
            self.frames = []

        def add(self, frame):
            frame.parts = {{"{KEY}": np.ones(5000)}}  # {SOURCE}
            {SOURCE} = frame.parts["{KEY}"] = np.ones(5000)
            self.frames.append(frame)
"""
_made = {}


@pytest.fixture
def leaky(tmp_path_factory):
    """The folder of a real run with a leak, a buffer that fills, a list that shrinks, collections and a worker."""
    if "leaky" not in _made:
        project = Project(tmp_path_factory.mktemp("reports") / FOLDER)
        project.write(STORE, f"{HELPER}/store.py")
        done = project.caulk("run", "--out", "run", "--limit", "50GB", project.write(LEAKY, SCRIPT))
        assert done.returncode == 0 and "LEAK  retained" in done.stderr, done.stderr
        edit(record_file(project.folder / "run"), "censuses", _with_markup)
        _made["leaky"] = project.folder / "run"
    return _made["leaky"]


def _with_markup(census):
    """Puts back the name of the class Frame. Today's supervisor leaves it out, but an older record may have it."""
    return json.loads(json.dumps(census).replace('"<name 1>"', json.dumps(MARKUP)))


def record_file(run):
    """The first record in a run's folder."""
    return store.find_all(run)[0]


def copied(run, folder):
    folder.mkdir()
    return Path(shutil.copy(record_file(run), folder))


def edit(file, table, change):
    """Puts the JSON of each row through `change`, which may alter it in place."""
    column = "zlib_json" if table == "censuses" else "json"
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        for row, stored in db.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
            value = json.loads(zlib.decompress(stored) if table == "censuses" else stored)
            text = json.dumps(changed if isinstance(changed := change(value), dict | list) else value)
            stored = zlib.compress(text.encode()) if table == "censuses" else text
            db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (stored, row))


def crowded(run, folder, processes, readings, censuses):
    """The same run, as if each of many processes were its main one."""
    record = store.read(record_file(run))
    with contextlib.closing(sqlite3.connect(record_file(run))) as db:
        rows = db.execute("SELECT zlib_json FROM censuses WHERE process = 1 ORDER BY time").fetchall()
    folder.mkdir()
    writer, numbers = Writer(folder, record.header), range(1, processes + 1)
    for index in range(readings):
        reading = record.readings[index * len(record.readings) // readings]
        sizes = {str(number): reading.by_process.get("1", 0) + number * index for number in numbers}
        time = record.header.seconds * index / readings
        writer.add_reading(dataclasses.replace(reading, time=time, bytes=sum(sizes.values()), by_process=sizes))
    for number in numbers:
        for (packed,) in rows[-censuses:]:
            writer.add_census(number, json.loads(zlib.decompress(packed)))
        for event in record.events:
            writer.add_event(dataclasses.replace(event, process=number), event.kind)
    main = record.processes[0]
    writer.commit(record.header, [dataclasses.replace(main, number=n, pid=main.pid + n) for n in numbers])
    writer.close()
    return folder


def data_in(page):
    return json.loads(re.search(r'<script type="application/json" id="data">(.*?)</script>', page, re.DOTALL)[1])
