"""Opening someone else's record runs none of its SQL, touches no other file, and ends in a verdict or one line."""

import contextlib
import json
import os
import random
import shutil
import sqlite3
import struct
import zlib
from pathlib import Path

import pytest
from fuzzing import mutated
from paths import RELEASED_RECORDS
from report_tools import copied, edit

from caulk.cli import main
from caulk.errors import UsageError
from caulk.record import store
from caulk.record.schema import to_plain
from caulk.workflows.runs.merge import basis_of, parts_of

KEPT = RELEASED_RECORDS / "format-2"
ENDLESS = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT max(x) FROM n"
JOURNAL = bytes.fromhex("d9d505f920a163d7")


def execute(file, script):
    with contextlib.closing(sqlite3.connect(file)) as db:
        db.executescript(script)


@pytest.fixture
def file(tmp_path):
    file = copied(KEPT, tmp_path / "run")
    execute(file, "CREATE TABLE conclusion (basis TEXT PRIMARY KEY, json TEXT NOT NULL); PRAGMA user_version = 3")
    return file


@pytest.fixture
def report(capfd, monkeypatch, tmp_path):
    """Whether `caulk report` gave a verdict. If not, it must have said why in one line."""
    monkeypatch.chdir(tmp_path)

    def run(*options):
        status, (out, err) = main(["report", "run", *options]), capfd.readouterr()
        assert (status == 0 and out) or (status, out, err.count("\n")) == (2, "", 1), err
        return status == 0

    return run


@pytest.mark.parametrize(
    "script",
    [
        f"DROP TABLE header; CREATE VIEW header AS SELECT 1 AS id, ({ENDLESS}) AS json",
        f"DROP TABLE conclusion; CREATE VIEW conclusion AS SELECT ({ENDLESS}) AS basis, 1 AS json",
        "DROP TABLE events; CREATE TABLE events (id, json AS (zeroblob(9e8))); INSERT INTO events VALUES (1)",
        "CREATE TRIGGER later AFTER INSERT ON header BEGIN DELETE FROM samples; END",
        "DROP TABLE events; PRAGMA writable_schema = ON; INSERT INTO sqlite_master VALUES "
        "('table', 'events', 'events', 0, 'CREATE VIRTUAL TABLE events USING fts5(json)')",
    ],
    ids=["view", "view as the conclusion", "computed column", "trigger", "virtual table"],
)
def test_a_record_with_sql_of_its_own_is_refused(file, script):
    execute(file, script)
    for read in store.read, store.read_header, store.read_latest, lambda file: store.read_conclusion(file, ""):
        with pytest.raises(UsageError, match="that caulk did not write"):
            read(file)


def test_a_journal_cannot_name_a_file_for_sqlite_to_delete(file, tmp_path):
    bystander = tmp_path / "thesis.txt"
    bystander.write_text("three years")
    name, pages = os.fsencode(bystander), file.stat().st_size // 4096
    header = (JOURNAL + struct.pack(">5I", 0, 0, pages, 512, 4096)).ljust(512, b"\0")
    pointer = struct.pack(">I", 2**30 // 4096 + 1) + name + struct.pack(">2I", len(name), sum(name)) + JOURNAL
    Path(f"{file}-journal").write_bytes(header + pointer)
    with contextlib.suppress(UsageError):
        store.read(file)
    assert bystander.read_text() == "three years"


def test_a_pipe_in_the_folder_is_not_waited_for(file):
    os.mkfifo(f"{file}-journal")
    assert store.read(file).readings
    os.mkfifo(pipe := file.with_name("record-pipe.sqlite"))
    with pytest.raises(UsageError, match="other kind of file"):
        store.read(pipe)


def test_pages_that_lead_to_each_other_are_not_followed(file):
    """Each page names the next a hundred times, so eight of them stand for 10**16 rows."""
    with contextlib.closing(sqlite3.connect(file)) as db:
        roots = dict(db.execute("SELECT name, rootpage FROM sqlite_master"))
    data = bytearray(file.read_bytes())
    first = len(data) // 4096 + 1
    data += bytes(7 * 4096)
    chain = [roots["source_lines"], *range(first, first + 7), roots["header"]]
    for page, child in zip(chain, chain[1:], strict=False):
        cells = struct.pack(">100H", *range(3596, 4096, 5)).ljust(3584, b"\0") + struct.pack(">IB", child, 1) * 100
        data[(page - 1) * 4096 : page * 4096] = struct.pack(">BHHHBI", 5, 0, 100, 3596, 0, child) + cells
    struct.pack_into(">I", data, 28, len(data) // 4096)
    file.write_bytes(data)
    with pytest.raises(UsageError, match="its pages are damaged"):
        store.read(file)


@pytest.mark.parametrize("rows, size", [(1, 48 << 20), (4, 12 << 20)])
def test_a_census_that_unpacks_to_far_too_much_is_refused(file, rows, size):
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        (packed,) = db.execute("SELECT zlib_json FROM censuses").fetchone()
        packer = zlib.compressobj(6)
        parts = [zlib.decompress(packed), *[b" " * (1 << 20)] * (size >> 20)]
        bomb = b"".join(map(packer.compress, parts)) + packer.flush()
        db.execute("DELETE FROM censuses")
        db.executemany("INSERT INTO censuses VALUES (1, ?, ?)", [(row, bomb) for row in range(rows)])
    with pytest.raises(UsageError, match="unpack to far more"):
        store.read(file)


@pytest.mark.parametrize("table", ["header", "samples", "conclusion"])
def test_json_that_is_nested_without_end_gives_no_traceback(file, report, table):
    execute(file, f"INSERT INTO conclusion VALUES ('{basis_of(frozenset())}', '')")
    execute(file, f"UPDATE {table} SET json = '{'[' * 50_000}'")
    shutil.copy(file, file.with_name("record-other.sqlite"))
    assert report() == (table == "conclusion")


@pytest.mark.parametrize("trials", [8, pytest.param(400, marks=pytest.mark.slow)])
def test_a_changed_row_gives_a_verdict_or_one_line(file, report, trials):
    whole, outcomes = file.read_bytes(), set()
    for seed in range(trials):
        chance = random.Random(seed)
        file.write_bytes(whole)
        table, share = chance.choice(["header", "processes", "samples", "censuses", "events"]), chance.choice([0.2, 1])

        def change(row, chance=chance, share=share, seed=seed):
            return mutated(row, random.Random(seed)) if chance.random() < share else row

        edit(file, table, change)
        outcomes.add(report(*chance.choice([[], ["--json"], ["--redact", "--html", "page.html"]])))
    assert outcomes == {True, False}


@pytest.mark.parametrize("trials", [10, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_changed_conclusion_is_used_or_ignored(file, report, trials):
    [part] = parts_of([file], frozenset())
    honest, files = json.loads(json.dumps(part, default=to_plain)), [file, file.with_name("record-other.sqlite")]
    shutil.copy(*files)
    for seed in range(trials):
        for one, value in zip(files, (mutated(honest, random.Random(seed)), honest), strict=True):
            with contextlib.closing(sqlite3.connect(one)) as db, db:
                db.execute("PRAGMA synchronous = OFF")
                db.execute("REPLACE INTO conclusion VALUES (?, ?)", (basis_of(frozenset()), json.dumps(value)))
        assert report(*(["--json"] if seed % 2 else [])), seed
