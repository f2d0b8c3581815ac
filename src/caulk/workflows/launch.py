"""Starts a program with the probe in it, and a record for it."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from caulk import boot
from caulk.errors import UsageError
from caulk.limits import Limits
from caulk.record.run import Header
from caulk.record.writer import Writer
from caulk.supervisor import plugins, proc
from caulk.supervisor.child import Child
from caulk.supervisor.inbox import Inbox
from caulk.supervisor.record_builder import RecordBuilder
from caulk.supervisor.signals import Signals
from caulk.supervisor.tree import Tree
from caulk.workflows import user_python
from caulk.workflows.runs.create import without_arguments


class Launch(NamedTuple):
    builder: RecordBuilder
    inbox: Inbox
    child: Child


def launch(
    command: list[str],
    header: Header,
    writer: Writer,
    limits: Limits,
    signals: Signals,
    variables: Mapping[str, str],
    remedies: Sequence[str] = (),
    *,
    keeps_folder: bool,
) -> Launch:
    """If the program cannot be started, its record is removed, and the folder too unless the user named that."""
    inbox = Inbox()
    record, package = str(writer.path.absolute()), user_python.package_for(command)
    environment = {**boot.environment(inbox.address, record, list(remedies), package), **variables}
    if entry_points := plugins.find(user_python.import_path(command)):
        environment[boot.PLUGINS_VARIABLE] = entry_points
    header.command = without_arguments(command)
    began, header.started = time.monotonic(), time.time()
    try:
        child = Child(command, with_the_users_locale(environment), signals)
    except OSError as error:
        writer.path.unlink()
        with contextlib.suppress(OSError):
            if not keeps_folder:
                writer.path.parent.rmdir()
        raise UsageError(f"cannot run {command[0]!r}: {error.strerror}; check the command") from error
    child.leave_descriptors()
    return Launch(RecordBuilder(writer, header, Tree(child.pid), limits, began), inbox, child)


def with_the_users_locale(environment: dict[str, str]) -> dict[str, str]:
    """The environment, with LC_CTYPE as the user gave it.

    In the C locale, Python sets LC_CTYPE as it starts. The program must not inherit that from us.
    """
    result = {name: value for name, value in environment.items() if name != "LC_CTYPE"}
    if (given := proc.environment(os.getpid()).get("LC_CTYPE")) is not None:
        result["LC_CTYPE"] = given
    return result
