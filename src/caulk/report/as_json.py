"""The verdict as JSON. Fields may be added; none is ever renamed or removed."""

import dataclasses
import json
from typing import Any

from caulk.diagnosis.verdict import Device, Finding, Holding, Ledger, PostMortem, Site, Verdict, Worker
from caulk.report.places import spread_of

SCHEMA = 1


def render(verdict: Verdict) -> str:
    return json.dumps(
        {
            "schema": SCHEMA,
            "verdict": verdict.verdict,
            "ended": verdict.ended,
            "ran_out_of": verdict.ran_out_of,
            "exit_status": verdict.status,
            "seconds": round(verdict.seconds, 3),
            "age_seconds": verdict.age_seconds,
            "steps": verdict.steps,
            "episodes": verdict.episodes,
            "resets": verdict.resets,
            "updates": verdict.updates,
            "steps_per_second": verdict.steps_per_second,
            "peak_bytes": verdict.peak_bytes,
            "overhead": verdict.overhead and vars(verdict.overhead),
            "findings": [finding_of(finding) for finding in verdict.findings],
            "phases": [vars(phase) for phase in verdict.phases],
            "forecast": dataclasses.asdict(verdict.forecast),
            "ledger": _ledger(verdict.ledger),
            "devices": [_device(device) for device in verdict.devices],
            "nodes": [dataclasses.asdict(node) for node in verdict.nodes],
            "on_limit": verdict.on_limit and vars(verdict.on_limit),
            "applied": dict(verdict.applied),
            "governor": verdict.governor and dataclasses.asdict(verdict.governor),
            "buffers": [vars(buffer) for buffer in verdict.buffers],
            "python": verdict.setup.python,
            "packages": {name: version for name, version in verdict.setup.packages if name in verdict.setup.imported},
            "settings": dict(verdict.setup.settings),
            "reason": verdict.reason,
            "seconds_needed": verdict.seconds_needed,
            "blind_spots": verdict.blind_spots,
            "cleanups": [{**vars(cleanup), "site": _site(cleanup.site)} for cleanup in verdict.cleanups],
            "post_mortem": verdict.post_mortem and _post_mortem(verdict.post_mortem),
        },
        indent=2,
    )


def _site(site: Site | None) -> dict[str, Any] | None:
    if site is None:
        return None
    return {"file": site.file, "line": site.line, "function": site.function, "source": site.source or None}


def _post_mortem(post_mortem: PostMortem) -> dict[str, Any]:
    return {**vars(post_mortem), "held": _holdings(post_mortem.held)}


def _holdings(holdings: tuple[Holding, ...]) -> list[dict[str, Any]]:
    fields = ({**vars(part), "site": _site(part.site)} for part in holdings)
    return [{name: value for name, value in part.items() if name != "shown_holder"} for part in fields]


def _ledger(ledger: Ledger) -> dict[str, Any]:
    return {**vars(ledger), "parts": dict(ledger.parts)}


def _device(device: Device) -> dict[str, Any]:
    processes = [{**vars(use), "holders": _holdings(use.holders)} for use in device.processes]
    return {**vars(device), "processes": processes, "ledger": _ledger(device.ledger), "forecast": vars(device.forecast)}


def _worker(worker: Worker) -> dict[str, Any]:
    return {name: None if value == "" else value for name, value in vars(worker).items() if name != "sort"}


def finding_of(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "may_be_bounded": finding.may_be_bounded,
        "memory": finding.memory.name,
        "device_uuid": finding.memory.uuid,
        "pid": finding.pids[0],
        "pids": finding.pids,
        **{name: getattr(finding.workers[0], name) if finding.workers else None for name in ("host", "node", "rank")},
        "role": (finding.workers[0].role or None) if finding.workers else None,
        "workers": list(map(_worker, finding.workers)),
        "spread": (spread := spread_of(finding)) and dict(zip(("least", "median", "most"), spread, strict=True)),
        "odd": list(map(_worker, finding.odd)),
        "spared": len(finding.spared),
        "bytes": finding.bytes,
        "bytes_per_step": finding.bytes_per_step,
        "bytes_per_update": finding.bytes_per_update,
        "bytes_per_second": finding.bytes_per_second,
        "bytes_to_come": finding.bytes_to_come,
        "capacity": finding.capacity,
        "capacity_that_fits": finding.capacity_that_fits,
        "since_step": finding.since_step,
        "trial": finding.trial and {"number": finding.trial[0] or None, "of": finding.trial[1]},
        "grows_at": finding.grows_at,
        "bytes_each": finding.bytes_each,
        "handles": [dataclasses.asdict(handles) for handles in finding.handles],
        "governed": finding.governed,
        "site": _site(finding.site),
        "stored_at": finding.stored_at and {**(_site(finding.stored_at) or {}), "likely": finding.stored_at.is_likely},
        "library": finding.library and vars(finding.library),
        "native_frames": finding.native_frames,
        "holder": finding.holder,
        "evidence": finding.evidence,
        "fix": finding.fix,
        "fingerprint": finding.fingerprint,
    }
