"""Wires a session to its live warnings and metrics, for `caulk run`, `caulk watch`, a monitor and a Ray node."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

from caulk.record.run import Reading
from caulk.record.writer import Writer
from caulk.supervisor.inbox import Inbox
from caulk.supervisor.record_builder import RecordBuilder
from caulk.supervisor.session import Session
from caulk.supervisor.stop import StopCondition
from caulk.workflows.live.background import BackgroundDiagnosis, Listener
from caulk.workflows.live.metrics import LiveMetrics
from caulk.workflows.live.tensorboard import TensorBoardCurves
from caulk.workflows.live.warnings import LiveWarnings
from caulk.workflows.runs.create import say


def supervise(
    builder: RecordBuilder,
    writer: Writer,
    inbox: Inbox | None,
    stop: StopCondition,
    *,
    ignored: frozenset[str] = frozenset(),
    report_command: str | None = None,
    tensorboard: TensorBoardCurves | None = None,
    basis: str | None = None,
    on_reading: Callable[[Reading], None] | None = None,
    listeners: Sequence[Listener] = (),
) -> LiveMetrics:
    """Records a run until `stop` is met. Returns its metrics, which are yet to be given the final verdict.

    With a `report_command` for them to name, there are live warnings. With a `basis`, a conclusion is left in the
    record under that key now and then, for a reader of many records.
    """
    metrics = LiveMetrics(builder.tree, tensorboard, partial(writer.conclude, basis) if basis else None)
    listeners = [metrics, *listeners]
    if report_command:
        listeners.append(LiveWarnings(builder, say, report_command))
    diagnosis = BackgroundDiagnosis(writer.path, ignored, listeners)

    def pass_on(reading: Reading) -> None:
        if on_reading:
            on_reading(reading)
        diagnosis.tick(reading)
        metrics.post(reading)

    with contextlib.closing(diagnosis):
        Session(builder, inbox, pass_on).run(stop)
    return metrics
