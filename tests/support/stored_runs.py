"""Stored runs: the record of a script, kept so that its verdict can be tested without running it again.

Each is a .tar.xz of a run's folder, which `caulk report` opens once it is unpacked. run.json in it has what the
script printed and its exit status.
"""

import contextlib
import hashlib
import io
import json
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import zlib
from pathlib import Path

import pytest
from paths import ROOT
from project import Project

import caulk.cli

_JSON_TABLES = ("header", "processes", "samples", "events", "source_lines")


def caulk_in_process(*arguments):
    """Runs a command of caulk's that starts no program, without the cost of a new Python."""
    stdout, stderr = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = caulk.cli.main(list(arguments))
    return subprocess.CompletedProcess(arguments, status, stdout.buffer.getvalue().decode(), stderr.getvalue())


def unpack(archive, folder):
    """Makes the run's folder, and returns its run.json."""
    folder.mkdir(parents=True)
    with tarfile.open(archive) as files:
        for member in files:
            (folder / member.name).write_bytes(files.extractfile(member).read())
    return json.loads((folder / "run.json").read_text())


def pack(record, done, project_folder, archive, prefix=sys.prefix):
    """Stores a finished run, with this machine's paths and name replaced."""
    site_packages = f"/venv/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
    paths = dict.fromkeys([ROOT / "src", *(path for path in sys.path if path.endswith("site-packages"))], site_packages)
    paths = {project_folder: "/project", **paths, prefix: "/venv", sys.base_prefix: "/python"}

    def scrub(text):
        for path, replacement in paths.items():
            text = text.replace(str(path), replacement)
        return text

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "record-host.sqlite")
        copy.write_bytes(record.read_bytes())
        _rewrite(copy, scrub)
        files = {copy.name: copy.read_bytes()}
    files["run.json"] = json.dumps({"status": done.returncode, "stdout": scrub(done.stdout)}).encode()
    archive.parent.mkdir(parents=True, exist_ok=True)
    packed_bytes = io.BytesIO()
    with tarfile.open(fileobj=packed_bytes, mode="w:xz") as packed:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            packed.addfile(member, io.BytesIO(content))
    archive.write_bytes(packed_bytes.getvalue())


def _rewrite(record, scrub):
    def scrub_census(packed):
        # Left uncompressed, since xz then packs a run's censuses together, far better than zlib packs each.
        return zlib.compress(scrub(zlib.decompress(packed).decode()).encode(), level=0)

    with contextlib.closing(sqlite3.connect(record, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        db.create_function("scrub", 1, scrub)
        db.create_function("scrub_census", 1, scrub_census)
        for table in _JSON_TABLES:
            db.execute(f"UPDATE {table} SET json = scrub(json)")
        db.execute("UPDATE source_lines SET place = scrub(place)")
        db.execute("UPDATE censuses SET zlib_json = scrub_census(zlib_json)")
        db.execute("UPDATE header SET json = json_set(json, '$.host', 'host', '$.supervisor', '')")
        db.execute("DELETE FROM conclusion")
        db.execute("VACUUM")


class StoredProject(Project):
    """A project in which `caulk run` unpacks the stored run of that script and those options, and diagnoses it.

    The working folder must be the project's. With `is_recording`, a script with no stored run is run, and stored.
    """

    def __init__(self, folder, archives, test_name, is_recording):
        super().__init__(folder)
        self.archives, self.test_name, self.is_recording = archives, test_name, is_recording
        self.runs = 0

    def caulk(self, command, *arguments):
        if command != "run":
            return caulk_in_process(command, *arguments)
        return self._stored(arguments, lambda folder: Project.caulk(self, "run", "--out", folder, *arguments))

    def _attach(self, source, *options):
        arguments = ("attach", self.write(source), *options)
        return self._stored(arguments, lambda folder: Project._attach(self, source, "--out", folder, *options))

    def _stored(self, arguments, run_into):
        archive = self._archive_of(arguments)
        if self.is_recording and not archive.exists():
            self._record(run_into, archive)
        if not archive.exists():
            pytest.fail(f"{archive.relative_to(ROOT)} is missing: run this test once with --record", pytrace=False)
        self.runs += 1
        stored = unpack(archive, self.folder / ".caulk" / f"{self.runs:03}")
        report = caulk_in_process("report")
        assert report.returncode == 0, report.stderr
        return subprocess.CompletedProcess(arguments, stored["status"], stored["stdout"], report.stdout)

    def _archive_of(self, arguments):
        """Named by a hash of the script and the options, so that a change to either asks for a new record."""
        script = next(Path(argument) for argument in arguments if argument.endswith(".py"))
        digest = hashlib.sha256(repr((arguments, (self.folder / script).read_text())).encode()).hexdigest()[:8]
        name = self.test_name if script.stem == "train" else script.stem
        return self.archives / f"{'-'.join(filter(None, (name, self.platform.name, digest)))}.tar.xz"

    def _record(self, run_into, archive):
        with tempfile.TemporaryDirectory() as folder:
            done = run_into(folder)
            print(done.stderr)
            [record] = Path(folder).glob("*.sqlite")
            pack(record, done, self.folder, archive, self.platform.prefix)
