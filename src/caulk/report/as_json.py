"""The verdict as JSON. Fields may be added; none is ever renamed or removed."""

import dataclasses
import json
from typing import Any

from caulk.diagnosis.verdict import Finding, Verdict

SCHEMA = 1


def render(verdict: Verdict) -> str:
    return json.dumps(
        {
            "schema": SCHEMA,
            "verdict": verdict.verdict,
            "ended": verdict.ended,
            "exit_status": verdict.status,
            "seconds": round(verdict.seconds, 3),
            "steps": verdict.steps,
            "episodes": verdict.episodes,
            "resets": verdict.resets,
            "updates": verdict.updates,
            "peak_bytes": verdict.peak_bytes,
            "findings": [_finding(finding) for finding in verdict.findings],
            "forecast": dataclasses.asdict(verdict.forecast),
            "ledger": {**dataclasses.asdict(verdict.ledger), "parts": dict(verdict.ledger.parts)},
            "reason": verdict.reason,
            "seconds_needed": verdict.seconds_needed,
            "blind_spots": verdict.blind_spots,
        },
        indent=2,
    )


def _finding(finding: Finding) -> dict[str, Any]:
    site = finding.site
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "memory": "host",
        "pid": finding.pids[0],
        "pids": finding.pids,
        "bytes": finding.bytes,
        "bytes_per_step": finding.bytes_per_step,
        "bytes_per_update": finding.bytes_per_update,
        "bytes_per_second": finding.bytes_per_second,
        "bytes_to_come": finding.bytes_to_come,
        "site": site
        and {"file": site.file, "line": site.line, "function": site.function, "source": site.source or None},
        "holder": finding.holder,
        "evidence": finding.evidence,
        "fix": finding.fix,
        "fingerprint": finding.fingerprint,
    }
