"""The short labels and figures that the page and the live view share."""

from caulk import units
from caulk.diagnosis.verdict import NOTE, Finding, Site, Verdict


def where(site: Site) -> str:
    return f"{site.file.rpartition('-packages/')[2]}:{site.line}"


def signed(size: float) -> str:
    return f"{'-' if size < 0 else '+'}{units.size(abs(size))}" if size else "0 B"


def grade(finding: Finding) -> str:
    return "fine" if (finding.severity, finding.kind) == (NOTE, "filling") else finding.severity


def culprit(finding: Finding) -> str:
    """The holder, or else the line."""
    end = next((index + 1 for index, link in enumerate(finding.path) if link.culprit), 0)
    return "".join(link.text for link in finding.path[:end]) or (where(finding.site) if finding.site else "")


def time_left(verdict: Verdict) -> str | None:
    """Until the first limit, of memory or of handles."""
    piles = (pile for finding in verdict.findings if finding.severity != NOTE for pile in finding.handles)
    times = [verdict.forecast.seconds_left, *(pile.seconds_left for pile in piles)]
    left = min((seconds for seconds in times if seconds is not None), default=None)
    return None if left is None or verdict.ended == "out-of-memory" else units.duration(left) if left else "none"
