"""Growth that is in Ray's object store. It has its cause already, and ends for the host where the store is full."""

from caulk import units
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.ledger import sample_at
from caulk.diagnosis.lines import add
from caulk.record.run import IN_OBJECT_STORE


def examine(inquiry: Inquiry) -> None:
    for case in inquiry.cases:
        for claim in case.claims:
            members = claim.grower.members if claim.grower else []
            stored = [member.own("bytes") for member in members if member.latest.detail.endswith(IN_OBJECT_STORE)]
            if not stored or case.window.change(add(*stored)) < case.window.change(claim.series) / 2:
                continue
            size, touched = sample_at(inquiry.record, case.window.judged[-1].time).object_store or (0, 0)
            of_size = f" of {units.size(size)}" if size else ""
            claim.evidence.append(
                f"The bytes are in Ray's object store{of_size}, pinned by these references or arrays. When it is full, "
                "Ray spills to disk what is only referred to, and makes new objects wait for what is in use."
            )
            if claim.kind != "filling":
                claim.bytes_to_come = max(size - touched, 0)
