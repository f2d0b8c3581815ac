"""One file a kind, each with `examine`. Each takes the growth that it explains, so the order matters."""

from caulk.diagnosis.causes import (
    autograd,
    copy_on_write,
    cycle,
    filling,
    fragmentation,
    governed,
    handles,
    late_setting,
    native,
    object_store,
    on_devices,
    outside,
    overflow,
    recompile,
    redundant,
    retained,
    scopes,
    spike,
    unreleased,
    unsampled,
    view,
    wasted_cleanup,
)

FIRST = (recompile, scopes, handles)  # these take an Inquiry
IN_EACH_PROCESS = (autograd, view, filling, retained, cycle, native, unsampled, fragmentation)  # these a Case
LAST = (
    object_store,
    copy_on_write,
    outside,
    overflow,
    redundant,
    unreleased,
    spike,
    wasted_cleanup,
    governed,
    late_setting,
    on_devices,
)  # and these an Inquiry
