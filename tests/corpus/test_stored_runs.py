"""The stored runs themselves."""

import lzma
import re

from paths import CORPUS_RECORDS

STAND_INS = {b"project", b"venv", b"python"}
OF_ANY_MACHINE = {b"dev", b"proc", b"usr", b"lib"}


def test_no_stored_run_has_a_path_of_the_machine_that_made_it():
    archives = list(CORPUS_RECORDS.glob("*/*.tar.xz"))
    assert archives
    for archive in archives:
        # A string that SQLite has split across two pages may hide from this, but each path is in a record many times.
        roots = set(re.findall(rb'"/([a-z]+)/[\w.-]{3}', lzma.decompress(archive.read_bytes())))
        assert roots <= STAND_INS | OF_ANY_MACHINE, archive.name
