"""The cycle behind the governor's collections. Its garbage no longer accumulates, but the cause is still there."""

import dataclasses

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.causes.cycle import before_collections
from caulk.diagnosis.growth import fix_log
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.verdict import NOTE


def examine(run: RunData) -> None:
    for process in run.record.processes:
        done = fix_log.done_in(run.builder, process, fix_log.COLLECTIONS)
        if done.paid < thresholds.MIN_GOVERNOR_COLLECTIONS or done.bytes < thresholds.MIN_GOVERNOR_BYTES:
            continue
        account, data = fix_log.account_of(done, "collections"), run.data_of(process)
        if label := next((label for label in (data.labels if data else ()) if label.kind == "cycle"), None):
            label.evidence.append(f"{account} That was not enough.")
            continue
        loop, fix, site, path, _ = before_collections(run, process)
        summary = f"{units.size(done.bytes)} of garbage, which the governor collected"
        finding = run.builder.finding("cycle", NOTE, process, [account, *loop], fix, site, path, done.bytes, summary)
        steps = run.record.readings[-1].steps
        rate = done.bytes / steps if steps else None
        run.findings.append(dataclasses.replace(finding, bytes_per_step=rate, accumulates=False, governed=True))
