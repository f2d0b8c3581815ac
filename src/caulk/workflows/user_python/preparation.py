"""What a caulk in a tool environment does before it runs the user's code."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import caulk
from caulk.errors import UsageError
from caulk.text import printable
from caulk.workflows import user_python
from caulk.workflows.launch import with_the_users_locale
from caulk.workflows.runs.create import say
from caulk.workflows.user_python import probe_cache
from caulk.workflows.user_python.facts import Facts, facts_of

# As its own command starts: without the working folder, which -c puts first.
_START_CAULK = "import sys; sys.path[:] = filter(None, sys.path); from caulk.cli import main; sys.exit(main())"


def prepare(command: Sequence[str], arguments: Sequence[str], needs_probe: bool) -> None:
    if "PATH" in os.environ:
        os.environ["PATH"] = user_python.users_search_path()
    if not (python := other_python(command)):
        return
    if version := python.own_caulk():
        _hand_over(python, version, arguments)
    if lack := _provide_probe(python):
        if needs_probe:
            raise UsageError(lack)
        condition = "" if user_python.named_by(command) else f"if the command starts {python.executable}, "
        _tell(f"{condition}only total memory will be measured, with no line or variable, because {lack}")
    elif command[0] == user_python.default() and not user_python.active_environments():
        _tell(f"no virtual environment is active, so the program runs with {python.executable}.")


def other_python(command: Sequence[str]) -> Facts | None:
    """The command's Python, unless that is our own by any name, or does not start."""
    python = facts_of(user_python.of(command))
    return python if python and os.path.realpath(python.prefix) != os.path.realpath(sys.prefix) else None


def command_to_install(package: str, command: Sequence[str]) -> str | None:
    python = other_python(command)
    if not python or (python.own_caulk() if package == "caulk" else python.has(package)):
        return None
    from caulk.workflows.user_python.advice import install_caulk, install_command

    return install_caulk(python) if package == "caulk" else install_command(python, package)


def _hand_over(python: Facts, version: str, arguments: Sequence[str]) -> None:
    """Becomes the caulk that is installed beside the program, which is the one that the program must import."""
    if version != caulk.__version__:
        _tell(f"using caulk {version}, which is installed for {python.executable}, in place of {caulk.__version__}.")
    words = [python.executable, "-c", _START_CAULK, *arguments]
    os.execve(python.executable, words, with_the_users_locale(dict(os.environ)))


def _provide_probe(python: Facts) -> str | None:
    """Builds the probe if need be. If there can be none, returns a clause that says what to install."""
    if probe_cache.package_with_probe(python):
        return None
    if not probe_cache.is_supported(python):
        return (
            f"caulk cannot look inside {python.executable} (Python {python.release}.{python.version[2]}): install "
            "CPython 3.10 to 3.14, other than 3.11.0 and the free-threaded builds, and run the program with that"
        )

    def announce(cache: Path) -> None:
        _tell(f"compiling its C modules for Python {python.release} into {cache}. This is done once.")

    try:
        probe_cache.build(python, announce)
    except probe_cache.CannotBuild as reason:
        return (
            f"caulk was not built for Python {python.release} and cannot be compiled for it, as {reason}. "
            f"Fix that, or install a wheel of caulk for Python {python.release} into {python.prefix}"
        )
    return None


def _tell(text: str) -> None:
    say(printable(f"caulk: {text}") + "\n")
