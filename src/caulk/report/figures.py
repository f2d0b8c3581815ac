"""The short labels and figures that the page and the live view share."""

from dataclasses import replace

from caulk import units
from caulk.diagnosis.verdict import LEAK, NOTE, Finding, Library, Link, Site, Verdict, counted, joined
from caulk.text import file_and_line


def where(site: Site) -> str:
    return file_and_line(site.file, site.line)


def sites(finding: Finding) -> list[Site]:
    """The line to edit and then the line that allocates, or only the second if they are one."""
    stored, made = finding.stored_at, finding.site
    is_one = stored and made and (stored.file, stored.line) == (made.file, made.line)
    return [site for site in (None if is_one else stored, made) if site]


def placed(site: Site) -> str:
    """A site with its line of source."""
    return f"{where(site)}{' (likely)' if site.is_likely else ''}   {site.source}".rstrip()


def library_of(finding: Finding, verbose: bool = False) -> str:
    """The finding's place in a library. Empty if it has none, or if that is inside one of caulk.rl's buffers."""
    is_hidden = not verbose and finding.shown_path != finding.path
    return library_text(finding.library) if finding.library and not is_hidden else ""


def library_text(library: Library) -> str:
    line = ":".join(str(part) for part in (library.file, library.line) if part)
    parts = (
        " ".join(filter(None, (library.package, library.version))),
        f"{line} in {library.function}()" if library.line and library.function else line,
        ": ".join(filter(None, (library.object, library.symbol))),
    )
    return ", ".join(filter(None, parts))


def signed(size: float) -> str:
    return f"{'-' if size < 0 else '+'}{units.size(abs(size))}" if size else "0 B"


def grade(finding: Finding) -> str:
    return "fine" if (finding.severity, finding.kind) == (NOTE, "filling") else finding.stated_severity


def culprit(finding: Finding) -> str:
    """The holder, or else the line."""
    return variable(finding) or (where(finding.site) if finding.site else "")


def path_to_draw(finding: Finding, verbose: bool = False) -> list[Link]:
    """A finding's path, with `[*]` put into words."""
    links = []
    for link in finding.path if verbose else finding.shown_path:
        if link.text.startswith("[*]") and not link.culprit:
            link = replace(link, remark=f"{'each item' if link.text == '[*]' else 'in each item'}: {link.remark}")
        links.append(link)
    return links


def variable(finding: Finding) -> str:
    """The path as far as the container that is at fault. Empty if there is none."""
    path = finding.shown_path
    return joined(path[: next((index + 1 for index, link in enumerate(path) if link.culprit), 0)])


def time_left(verdict: Verdict) -> tuple[str, str] | None:
    """The time until the first limit, and what that is a limit on, unless it is memory."""
    counts = (count for finding in verdict.findings if finding.severity == LEAK for count in finding.handles)
    ends = [
        (verdict.forecast.seconds_left, ""),
        *((count.seconds_left, f"for {counted(count.what)}") for count in counts),
    ]
    known = [(seconds, what) for seconds, what in ends if seconds is not None]
    if not known or verdict.ended == "out-of-memory" or verdict.ran_out_of:
        return None
    seconds, what = min(known)
    return units.duration(seconds) if seconds else "none", what
