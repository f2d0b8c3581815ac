"""The supervisor that `caulk.monitor` starts. It ends at a line on stdin, or with the process that it watches."""

import contextlib
import json
import sys
import time
from pathlib import Path

from caulk import imports
from caulk.errors import UsageError
from caulk.limits import Limits
from caulk.record.run import MONITOR
from caulk.supervisor import plugins
from caulk.supervisor.inbox import Inbox
from caulk.supervisor.record_builder import RecordBuilder
from caulk.supervisor.stop import UntilAsked
from caulk.supervisor.tree import Tree
from caulk.workflows.runs.create import new_header, open_record
from caulk.workflows.supervise import supervise


def main(arguments: list[str]) -> None:
    pid, out, limit = arguments
    header = new_header(MONITOR)
    header.watched = True
    try:
        writer = open_record(Path(out) if out else None, header)
    except UsageError as error:
        return print(json.dumps({"error": str(error).replace("--out", "out=")}))
    limits = Limits(int(limit) if limit else None, pid=pid)
    with contextlib.closing(writer), contextlib.closing(Inbox()) as inbox:
        header.started = time.time()
        builder = RecordBuilder(writer, header, Tree(int(pid)), limits, time.monotonic())
        entry_points = plugins.find(imports.users_path())
        greeting = {"address": inbox.address, "file": str(writer.path.absolute()), "plugins": entry_points}
        print(json.dumps(greeting), flush=True)
        supervise(builder, writer, inbox, UntilAsked(sys.stdin.fileno()))
