"""Growth in C memory that has no line and no holder, since the sampler does not see malloc."""

from collections.abc import Iterator

from caulk import units
from caulk.diagnosis.growth.label import Label, label_at
from caulk.diagnosis.growth.process import ProcessData

_START_IT = "Start the program with `caulk run`, which sees C allocations and autograd graphs, to get the cause."
_NOT_HOOKED = "`caulk attach` could not hook malloc in this process. Start it with `caulk run` to get the cause."
_KEEP_THE_SAMPLER = (
    "caulk sees C allocations through LD_PRELOAD, which this process did not inherit. Where the program or its "
    "launcher sets LD_PRELOAD, add to its value in place of replacing it, and run it again to get the cause."
)


def examine(data: ProcessData) -> Iterator[Label]:
    if data.unsampled:
        evidence = f"C memory that no Python object accounts for grew by {units.size(data.unsampled.trend.growth)}."
        header = data.record.header
        fix = _KEEP_THE_SAMPLER if header.was_started_by_caulk else _NOT_HOOKED if header.was_attached else _START_IT
        yield label_at(data, [data.unsampled], "unattributed", fix, [evidence])
