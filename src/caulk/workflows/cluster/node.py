"""The supervisor of one job on one of Ray's nodes. It ends when told to, with the node, or once forgotten."""

import contextlib
import os
import shutil
import time
from pathlib import Path

import psutil

from caulk.limits import Limits
from caulk.record.run import Reading
from caulk.record.writer import Writer
from caulk.supervisor.inbox import Inbox
from caulk.supervisor.record_builder import RecordBuilder
from caulk.supervisor.source.files import Sources, read_file
from caulk.supervisor.stop import UntilAsked
from caulk.supervisor.tree import Tree
from caulk.workflows.cluster.spool import IGNORE_VARIABLE, Spool
from caulk.workflows.runs.create import new_header
from caulk.workflows.runs.merge import basis_of, leave_conclusion
from caulk.workflows.supervise import supervise

_FORGOTTEN = 60.0  # seconds with no worker and no courier
_WAIT_FOR_SCRIPT = 120.0


def main(arguments: list[str]) -> None:
    folder, node, worker, script, limit = arguments
    raylet = next((parent.pid for parent in psutil.Process(int(worker)).parents() if parent.name() == "raylet"), None)
    spool = Spool(Path(folder))
    if os.fork():
        os._exit(0)
    try:
        _record_node(spool, node, raylet or 1, script, int(limit) if limit else None)
    finally:
        with contextlib.suppress(OSError):
            spool.ended.touch()
    deadline = time.monotonic() + _FORGOTTEN
    while spool.stop.exists() and time.monotonic() < deadline:  # the courier takes the last rows, and then the folder
        time.sleep(0.2)
    shutil.rmtree(spool.folder, ignore_errors=True)


def _record_node(spool: Spool, node: str, raylet: int, script: str, limit: int | None) -> None:
    header, limits, began = new_header(os.path.basename(script) or "Ray"), Limits(limit), time.monotonic()
    header.part, header.folder, header.watched = f"node {node[:8]}", os.path.dirname(script), True

    def may_come(file: str) -> bool:
        is_here = spool.script.exists() or os.path.exists(file)
        return file == script and not is_here and time.monotonic() - began < _WAIT_FOR_SCRIPT

    sources = Sources(
        lambda file: read_file(str(spool.script) if file == script and spool.script.exists() else file), may_come
    )
    ignored = frozenset(os.environ.get(IGNORE_VARIABLE, "").split())
    stop, stopper = os.pipe()
    with contextlib.closing(Writer(spool.folder, header)) as writer, contextlib.closing(Inbox()) as inbox:
        builder = RecordBuilder(writer, header, Tree(raylet, only_probed=True), limits, began, sources)

        def stop_if_done(reading: Reading) -> None:
            is_idle = not any(member.process.python for member in builder.tree.living.values())
            if (
                spool.stop.exists()
                or not spool.visit.exists()
                or (is_idle and time.time() - spool.visit.stat().st_mtime > _FORGOTTEN)
            ):
                os.write(stopper, b"\n")

        spool.publish(spool.address, f"{inbox.address}\n{writer.path}".encode())
        supervise(
            builder,
            writer,
            inbox,
            UntilAsked(stop),
            ignored=ignored,
            report_command="caulk report",
            basis=basis_of(ignored),
            on_reading=stop_if_done,
        )
        header.ended = "exited" if header.interrupted else "lost"  # with its raylet
        writer.commit(header, [])
        leave_conclusion(writer, ignored)
