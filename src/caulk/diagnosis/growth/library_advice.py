"""Advice for the user of a library whose code is at fault."""

import shlex

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.storing import Storing
from caulk.diagnosis.verdict import Library
from caulk.record.run import Header

IN_A_WORKER = (
    "run that part in a worker process that is replaced now and then, as multiprocessing.Pool(maxtasksperchild=1) "
    "does, and caulk.rl.RecycledEnv(make_env) for a Gymnasium env"
)


def release_of(library: Library) -> str:
    return f"{library.package} {library.version}" if library.version else library.package


def bisect_line(header: Header, library: Library) -> str:
    """The command that looks for a later release of the library without the fault."""
    version = (library.version or "VERSION").partition(" ")[0]  # a commit may follow it
    words = ["caulk", "bisect", library.package, "latest", version]
    if header.ended != "exited" or header.interrupted or header.seconds > thresholds.LONGEST_BISECT_TRIAL_SECONDS:
        seconds = min(
            max(header.seconds, thresholds.SHORTEST_BISECT_TRIAL_SECONDS), thresholds.LONGEST_BISECT_TRIAL_SECONDS
        )
        words += ["--for", f"{seconds:.0f}s"]
    return shlex.join([*words, "--", *header.command_line])


def as_a_bug(header: Header, library: Library, meanwhile: str) -> str:
    """The end of a sentence that says when it is the library's bug, and then what to do about that."""
    return f"it is a bug in {release_of(library)}. {other_releases(header, library)} Meanwhile, {meanwhile}."


def other_releases(header: Header, library: Library) -> str:
    return (
        f"`{bisect_line(header, library)}` looks for a release without it, and `caulk report --markdown` writes a bug "
        "report."
    )


def for_a_librarys_holder(header: Header, name: str, storing: Storing, or_else: str = "") -> str:
    """The advice on a container that a library both fills and keeps. `or_else` is another way to live with it."""
    assert storing.keeper
    name, meanwhile = "It" if name == "it" else name, IN_A_WORKER
    if storing.owner:
        meanwhile = f"replace {storing.owner} with a new one now and then, and call gc.collect() after that"
    bug = as_a_bug(header, storing.keeper, f"{or_else}, or {meanwhile}" if or_else else meanwhile)
    return (
        f"{name} belongs to {storing.keeper.package}. If that has a setting that bounds it, or a call that empties "
        f"it, use that. If not, {bug}"
    )


def for_what_is_handed_over(storing: Storing) -> str:
    """The advice on a library's container that keeps what the user's code gives it."""
    assert storing.keeper
    replace = f", or replace {storing.owner} with a new one now and then" if storing.owner else ""
    return (
        f"{storing.owner or storing.keeper.package} keeps all that it is given. Bound it or empty it with "
        f"{storing.keeper.package}'s own setting or method{replace}."
    )
