"""Growth in C memory that has no line and no holder, since the sampler does not see malloc."""

from collections.abc import Iterator

from caulk import units
from caulk.diagnosis.growth.label import Label, label_at
from caulk.diagnosis.growth.process import ProcessData

_FIX = "Start the program with `caulk run`, which sees C allocations and autograd graphs, to get the cause."


def examine(data: ProcessData) -> Iterator[Label]:
    if data.unsampled:
        evidence = f"C memory that no Python object accounts for grew by {units.size(data.unsampled.trend.growth)}."
        yield label_at(data, [data.unsampled], "unattributed", _FIX, [evidence])
