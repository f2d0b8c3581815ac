"""The cycle behind the governor's collections. Its garbage no longer piles up, but the cause is still there."""

import dataclasses

from caulk import units
from caulk.diagnosis import remedies
from caulk.diagnosis.causes.cycle import before_collections
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.verdict import NOTE

_FEWEST_PAID = 2  # one may have freed what set-up left
_LEAST_FREED = 16e6


def examine(inquiry: Inquiry) -> None:
    for process in inquiry.record.processes:
        done = remedies.done_in(inquiry.scene, process, remedies.COLLECTIONS)
        if done.paid < _FEWEST_PAID or done.bytes < _LEAST_FREED:
            continue
        account, case = remedies.account_of(done, "collections"), inquiry.case_of(process)
        if claim := next((claim for claim in (case.claims if case else ()) if claim.kind == "cycle"), None):
            claim.evidence.append(f"{account} That was not enough.")
            continue
        loop, fix, site, path, _ = before_collections(inquiry, process)
        summary = f"{units.size(done.bytes)} of garbage, which the governor collected"
        finding = inquiry.scene.finding("cycle", NOTE, process, [account, *loop], fix, site, path, done.bytes, summary)
        steps = inquiry.record.samples[-1].steps
        rate = done.bytes / steps if steps else None
        inquiry.findings.append(dataclasses.replace(finding, bytes_per_step=rate, accumulates=False, governed=True))
