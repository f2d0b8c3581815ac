"""oneDNN keeps a kernel for each shape that a convolution or a recurrent layer meets on the CPU, up to a capacity."""

import dataclasses
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.label import Label, label_at
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.verdict import NOTE, Inconclusive

_LAYERS = ("torch/nn/modules/rnn.py", "torch/nn/modules/conv.py")
_BACKWARD = "torch/autograd/graph.py"


def examine(run: RunData) -> Iterator[Label]:
    for data in run.host_data:
        callees = {
            site: data.sites.callee_of(site.line).file for site in data.unheld if data.window.growth(site.series) > 0
        }
        forward = [site for site in callees if callees[site].endswith(_LAYERS)]
        sites = forward + [site for site in callees if callees[site].endswith(_BACKWARD)]
        growth = sum(data.window.growth(site.series) for site in sites)
        if forward and growth >= thresholds.MIN_NATIVE_BYTES:
            text = f"oneDNN {units.size(growth)} ONEDNN_PRIMITIVE_CACHE_CAPACITY"
            label = label_at(data, sites, "recompile", None, [text], (forward[0].line, False), severity=NOTE)
            yield dataclasses.replace(label, inconclusive=Inconclusive(text))
