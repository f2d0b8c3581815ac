"""One file a kind. Each has `examine(case)`, which claims the growth that it explains, in this order."""

from caulk.diagnosis.causes import autograd, cycle, filling, fragmentation, native, retained, view

IN_ORDER = (autograd, view, filling, retained, cycle, native, fragmentation)
