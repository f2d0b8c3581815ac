"""The verdict and its histories as one page that needs nothing else.

The program's names reach the page in two ways only: through the template, which escapes them, and as JSON, which the
scripts put into the page as text. The page's policy lets no other script or style run, and allows no request.
"""

import base64
import datetime
import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import Any

from caulk import units
from caulk.diagnosis.charts.model import History
from caulk.diagnosis.verdict import HOST, NOTE, Verdict
from caulk.report import figures, kinds, places, remedies, summary, terminal
from caulk.report.html.data import data_of
from caulk.text import printable

_SCRIPTS = ("uPlot.iife.min.js", "format.js", "chart.js", "tree.js", "page.js")
_STYLES = ("uPlot.min.css", "page.css")
_MOST_FINDINGS = 100


def render(verdict: Verdict, histories: Sequence[History], command: str, is_redacted: bool = False) -> str:
    """The page, as HTML. `command` shows this verdict in a terminal."""
    import jinja2
    from markupsafe import Markup

    def shown(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=shown
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(size=units.size, limit=units.limit, count=units.count, duration=units.duration)
    script = f"/*! uPlot {_asset('uPlot.VERSION')}\n{_asset('uPlot.LICENSE')}*/\n" + "\n".join(map(_asset, _SCRIPTS))
    style = "\n".join(map(_asset, _STYLES))
    started = datetime.datetime.fromtimestamp(min(history.started for history in histories), datetime.timezone.utc)
    findings = verdict.findings[:_MOST_FINDINGS]
    return environment.from_string(_asset("page.html")).render(
        verdict=verdict,
        findings=findings,
        histories=histories,
        remedies=remedies,
        summary=summary,
        figures=figures,
        places=places,
        kinds=kinds,
        command=command,
        NOTE=NOTE,
        HOST=HOST,
        started=f"{started:%Y-%m-%d %H:%M} UTC",
        is_redacted=is_redacted,
        as_text=terminal.render(verdict, command).splitlines(),
        data=data_of(findings, histories),
        script=Markup(script),
        style=Markup(style),
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'",
    )


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
