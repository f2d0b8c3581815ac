"""Walks the heap for a caller in this process, with or without a supervisor. It installs no hook."""

from __future__ import annotations

import os
import sys

from caulk import probe
from caulk.native import _core
from caulk.probe import devices, libraries, library


def prepare() -> None:
    probe.load()
    if not _core.is_running():
        for name, declare in libraries.hooks("SIZERS").items():
            if name in sys.modules:
                try:
                    declare(sys.modules[name])
                except library.own_errors():  # a version that is not understood: its arrays have no size
                    pass
        devices.expect_some()


def census() -> bytes:
    prepare()
    fd = _core.write_census()
    try:
        return os.pread(fd, os.fstat(fd).st_size, 0)
    finally:
        os.close(fd)
