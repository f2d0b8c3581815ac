"""A plan, as text and as JSON."""

import json
from collections.abc import Iterator
from typing import Any

from caulk import units
from caulk.diagnosis.job_plan import Plan
from caulk.diagnosis.planning.demand import BUFFER, FREE_IN_HEAP, FREE_IN_POOL, LEAK, UNSURE
from caulk.diagnosis.planning.plan import BASE, SET_UP, SPIKES, WORKERS, Need, Share
from caulk.diagnosis.verdict import HOST
from caulk.report.terminal import wrapped
from caulk.text import printable

SCHEMA = 1
_LABELS = {
    BASE: "Base",
    BUFFER: "Buffer",
    LEAK: "Leak",
    UNSURE: "Perhaps",
    WORKERS: "Workers",
    SPIKES: "Spikes",
    SET_UP: "Set-up",
}
_NAMES = {FREE_IN_POOL: "freed memory that the framework keeps", FREE_IN_HEAP: "freed memory that malloc keeps"}
_HOST_BASE = "Python, the libraries, the model and the envs"
_CARD_BASE = "The CUDA context, the model, and all else that does not grow"
_INDENT = 22
_SMALL_SHARE = 0.005  # of the peak: smaller parts are shown as one


def as_text(plan: Plan, limit_text: str | None, report_command: str) -> str:
    """`limit_text` is the limit as the user typed it."""
    if plan.host is None:
        peak = plan.verdict.peak_bytes
        so_far = f" It had taken {units.size(peak)} by then." if peak else ""
        lines = wrapped(f"caulk cannot tell what the job needs. {plan.doubt}{so_far}")
        return "\n".join([*lines, f"More: {printable(report_command)}\n"])
    each = f", for the largest of its {plan.records} tasks or nodes" if plan.records > 1 else ""
    lines = [
        *wrapped(f"Over {_length(plan)}, the job needs {_range(plan.host)} at its peak{each}."),
        *_shares(plan.host),
        "",
    ]
    for card in plan.cards:
        lines += [*wrapped(f"On {card.memory} it needs {_range(card)}.{_size_of(card)}"), *_shares(card), ""]
    if plan.doubt:
        lines += wrapped(f"These figures are uncertain. {plan.doubt}")
    for text in plan.not_seen:
        lines += wrapped(f"Not seen: {text}")
    verdict = plan.verdict
    seen = f"{units.count(verdict.steps)} steps in " if verdict.steps else ""
    lines += [f"Estimated from {seen}{units.duration(verdict.seconds)}. More: {printable(report_command)}", ""]
    if limit_text:
        lines += wrapped(_against_the_limit(plan, limit_text))
    request = units.binary(plan.request or 0)
    ask = f"Ask for {units.size(plan.request or 0)}: --mem={request} in Slurm, or memory: {request}i in Kubernetes."
    return "\n".join([*lines, f"{ask}\n"])


def _length(plan: Plan) -> str:
    steps, seconds = plan.length
    texts = (steps and f"{units.count(steps)} steps", seconds and units.duration(seconds))
    return " or ".join(text for text in texts if text)


def _range(need: Need) -> str:
    least, most = units.size(need.least), units.size(need.most)
    if least == most and need.least >= 1e9:
        least, most = (f"{size / 1e9:,.1f} GB" for size in (need.least, need.most))
    return f"about {units.size(need.bytes)} ({least} to {most})"


def _size_of(card: Need) -> str:
    if not card.total:
        return ""
    return f" This GPU has {'only ' if card.fits(card.total) is False else ''}{units.size(card.total)}."


def _shares(need: Need) -> Iterator[str]:
    small = [share for share in need.shares if share.most < _SMALL_SHARE * need.most]
    for share in need.shares:
        if share not in small and (share.bytes or share.sort == UNSURE):
            size = share.most if share.sort == UNSURE else share.bytes
            yield from wrapped(_about(share, need), f"{_LABELS[share.sort]:<8}{units.size(size):>8}", _INDENT)
    if (rest := sum(share.bytes for share in small)) >= units.MEGABYTE:
        yield f"   {'The rest':<8}{units.size(rest):>8}"


def _name(share: Share) -> str:
    """A reader's words for a share that is no variable. The JSON has `share.name`."""
    kind, _, line = share.name.partition(" from ")
    return f"the memory from {line}" if line and kind.replace("-", "").isalpha() else _NAMES.get(share.name, share.name)


def _about(share: Share, need: Need) -> str:
    name = _name(share)
    if share.sort == BUFFER:
        if share.fullness is None or share.fullness >= 0.995:
            return f"{name}, once it is full"
        return f"{name}, {share.fullness:.0%} full by then ({units.size(share.bytes_when_full or 0)} when full)"
    return {
        BASE: _HOST_BASE if need.memory == HOST.name else _CARD_BASE,
        LEAK: f"{name}, which grows without a bound",
        UNSURE: f"{name}, if it grows or fills that far",
        WORKERS: f"{share.name} more process{'' if share.name == '1' else 'es'}",
        SPIKES: "The highest short peak during training",
        SET_UP: "How far a peak before training rises above all of this",
    }[share.sort]


def _against_the_limit(plan: Plan, limit_text: str) -> str:
    assert plan.host and plan.limit
    on_host, on_cards = plan.host.fits(plan.limit), [card.fits(card.total) for card in plan.cards if card.total]
    verb = "does not fit" if on_host is False else "fits" if on_host and not plan.doubt else "may or may not fit"
    text = f"It {verb} the {limit_text} limit"
    if False in on_cards:
        text += ", but not its GPU" if verb == "fits" else ", and does not fit its GPU"
    elif None in on_cards:
        text += ", and may or may not fit its GPU"
    if found := plan.smaller_capacity:
        return f"{text}. It would with a capacity of {found[2]:,} for {found[0]}, in place of {found[1]:,}."
    if plan.tight and all(need.most - _leaks(need) <= room for need, room in plan.tight):
        return f"{text}. It would without its leaks."
    return f"{text}."


def _leaks(need: Need) -> int:
    return sum(share.most for share in need.shares if share.sort == LEAK)


def as_json(plan: Plan, run: str) -> str:
    request = units.binary(plan.request) if plan.request else None
    return json.dumps(
        {
            "schema": SCHEMA,
            **_need(plan.host),
            "fits": plan.fits,
            "limit_bytes": plan.limit,
            "capacity_that_fits": plan.smaller_capacity and plan.smaller_capacity[2],
            "request_bytes": plan.request,
            "slurm": request and f"--mem={request}",
            "kubernetes": request and f"{request}i",
            "devices": [{"memory": card.memory, "total_bytes": card.total, **_need(card)} for card in plan.cards],
            "steps": plan.length.steps and round(plan.length.steps),
            "seconds": plan.length.seconds,
            "steps_seen": plan.verdict.steps,
            "seconds_seen": round(plan.verdict.seconds, 3),
            "doubt": plan.doubt,
            "not_seen": plan.not_seen,
            "run": run,
        },
        indent=2,
    )


def _need(need: Need | None) -> dict[str, Any]:
    parts = [
        {"part": share.sort, "name": share.name or None, "bytes": share.bytes, "most_bytes": share.most}
        for share in (need.shares if need else ())
    ]
    return {
        "needs_bytes": need and need.bytes,
        "least_bytes": need and need.least,
        "most_bytes": need and need.most,
        "parts": parts,
    }
