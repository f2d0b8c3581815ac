"""Starts the probe in one of Ray's workers."""

import os

from caulk import boot, native
from caulk.remedy import probe_link
from caulk.workflows.cluster.spool import Spool


def join() -> None:
    if probe_link.probe():  # the node itself was started under `caulk run`
        return
    spool = Spool.of_this_worker()
    address, record = spool.address.read_text().split("\n")
    if preloads := [
        entry for entry in os.environ.pop("LD_PRELOAD", "").split(":") if entry and not native.is_ours(entry)
    ]:
        os.environ["LD_PRELOAD"] = ":".join(preloads)
    os.environ.update(boot.environment(address, record, os.environ.get(boot.PLAN_VARIABLE, "").split()))
    boot.start()
