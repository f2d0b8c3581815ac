"""Stage 4: the causes of growth, one file each. A cause takes the growth that it explains, so the order matters."""

from caulk.diagnosis.causes import (
    autograd,
    copy_on_write,
    cycle,
    filling,
    fragmentation,
    gpu_driver,
    handles,
    native,
    object_store,
    outside,
    overflow,
    recompile,
    retained,
    scopes,
    unsampled,
    view,
)

# Each module has `examine`, which takes a RunData in the first and the last tuple, and a ProcessData in the second.
FROM_EVENTS = (recompile, scopes, handles)
IN_EACH_PROCESS = (autograd, view, filling, retained, cycle, native, unsampled, fragmentation)
ACROSS_PROCESSES = (object_store, copy_on_write, outside, overflow, gpu_driver)
