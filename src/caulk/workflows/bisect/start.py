"""Checks what `caulk bisect` was given, and sets the search going."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from caulk import units
from caulk.errors import UsageError
from caulk.text import printable
from caulk.workflows import user_python
from caulk.workflows.bisect.installer import Installer, InstallError, installer_for
from caulk.workflows.bisect.result import outcome_of
from caulk.workflows.bisect.search import Search
from caulk.workflows.bisect.trial import Bench, Trial
from caulk.workflows.runs.create import new_folder, say
from caulk.workflows.runs.load import ignored_fingerprints
from caulk.workflows.scratch import Original
from caulk.workflows.scratch_run import unwind_on_termination

LATEST = "latest"
_ABOVE_ALL = Version("999!0")


def bisect(
    package: str, ends: Sequence[str], command: list[str], options: list[str], most_bytes: int, excluded: Sequence[str]
) -> Search:
    """Searches for the release at which the verdict changes.

    `ends` are the good release and the bad one, and `options` are for `caulk run`.
    """
    if sys.platform != "linux":
        raise UsageError("`caulk bisect` needs Linux, as `caulk run` does")
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", package, re.ASCII):
        raise UsageError(f"{package!r} is not a package's name: give it as for pip, with no version or extras")
    named = [_version(end) for end in ends if end != LATEST]
    if len(set(named)) < len(named) or not named:
        raise UsageError(f"the good release and the bad one are both {ends[0]}: name two that differ")
    ignored, original = ignored_fingerprints(), Original(Path.cwd(), most_bytes, excluded)
    installer = installer_for(user_python.of(command))
    good, bad = (_latest(installer, package, named[0]) if end == LATEST else _version(end) for end in ends)
    releases = _releases(installer, package, *sorted((good, bad)))
    try:
        bench = Bench(package, command, options, installer, original, new_folder("bisect-"), ignored)
    except OSError as error:
        raise UsageError(f"cannot write the records in .caulk/ ({error.strerror}): work in another folder") from error
    say(
        f"caulk: {len(releases)} releases of {package}, through {installer.name}. Each trial runs in a copy of this "
        f"folder ({units.size(original.bytes)}), and leaves its record and output in {bench.out}.\n"
    )

    def try_release(version: Version) -> Trial:
        say(f"caulk: trying {version}\n")
        trial = bench.run(version)
        say(printable(f"caulk: {version}: {outcome_of(trial)}") + "\n")
        return trial

    unwind_on_termination()
    search = Search(releases, try_release, bad > good)
    search.run()
    if search.newer_is_worse is not None and search.newer_is_worse != (bad > good):
        say(f"caulk: it is {good} that is the worse of the two, and not {bad}.\n")
    return search


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise UsageError(f"{text!r} is not a version: write `caulk bisect gymnasium 1.1.1 1.4.0 -- ...`") from None


def _latest(installer: Installer, package: str, other: Version) -> Version:
    """The newest release, which must be newer than the other end."""
    try:
        found = installer.releases(package, other, _ABOVE_ALL)
    except InstallError as error:
        raise UsageError(
            f"{installer.name} finds no releases of {package} ({error}): check the name and {installer.name}'s index "
            "settings"
        ) from error
    newer = [Version(version.public) for version in found if not version.is_prerelease]
    if max(newer, default=other) <= Version(other.public):
        raise UsageError(
            f"{installer.name} has no {package} newer than {other} for this Python: in place of `{LATEST}`, name an "
            "older release that may have been good"
        )
    return max(newer)


def _releases(installer: Installer, package: str, low: Version, high: Version) -> list[Version]:
    try:
        found = installer.releases(package, low, high)
    except InstallError as error:
        raise UsageError(
            f"{installer.name} finds no releases of {package} from {low} to {high} ({error}): check the name, the "
            f"versions and {installer.name}'s index settings"
        ) from error
    public = {Version(version.public) for version in found if not version.is_prerelease or version in (low, high)}
    if missing := [str(end) for end in (low, high) if Version(end.public) not in public]:
        others = f"; between the two it has {', '.join(map(str, sorted(public)))}" if public else ""
        raise UsageError(f"{installer.name} has no {package} {' or '.join(missing)} for this Python{others}")
    return sorted(public)
