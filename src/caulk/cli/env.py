"""caulk env"""

import argparse
import ast
import contextlib
import json
import keyword
import signal
import sys
import textwrap
from typing import TYPE_CHECKING, Any

from caulk import units
from caulk.cli.options import add_verbose
from caulk.cli.output import write
from caulk.errors import UsageError
from caulk.report import as_json, terminal
from caulk.text import printable
from caulk.workflows import user_python
from caulk.workflows.env.loops import PHASES
from caulk.workflows.leak_test.options import FAILED, FEWEST_CALLS, FLAT, NOT_SEEN, UNJUDGED, Options
from caulk.workflows.runs.load import ignored_fingerprints

if TYPE_CHECKING:
    from caulk.workflows.env.check import Phase

_STATUSES = {"growing": 3, "inconclusive": 125, "steady": 0}  # as --fail-on-leak has them
_WORDS = {FAILED: "leak", UNJUDGED: "inconclusive"}


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "test a Gymnasium env for leaks"
    about = (
        "Test a Gymnasium env for leaks, as in `caulk env CartPole-v1`. It repeats each of four phases by itself "
        "(construct and close, reset, step, render), and says which of them leaks."
    )
    epilog = "The exit status is 3 on a leak, and otherwise 125 if a phase crashed, hung or was inconclusive."
    parser: argparse.ArgumentParser = commands.add_parser(
        "env", help=summary, description=about, epilog=epilog, allow_abbrev=False
    )
    add = parser.add_argument
    add("id", metavar="ENV_ID", help="the id for gym.make, such as CartPole-v1, ALE/Pong-v5 or MODULE:Id-v0")
    add(
        "keywords",
        nargs="*",
        default=[],
        metavar="NAME=VALUE",
        help="keyword arguments for gym.make, such as frameskip=1 or render_mode=ansi",
    )
    add("--phase", action="append", choices=PHASES, help="run only this phase; it may be given more than once")
    add(
        "--calls",
        type=units.parse_count,
        metavar="N",
        help="make this many calls in each phase (default: go on for as long as memory grows)",
    )
    add(
        "--timeout",
        type=units.parse_duration,
        default=60.0,
        metavar="TIME",
        help="a single call that takes longer than this counts as hung (default: 60s)",
    )
    add("--json", action="store_true", help="print the result as JSON")
    add_verbose(parser, "each finding's fingerprint, with which it can be accepted")
    parse = parser.parse_known_args

    def parse_late_keywords(*arguments: Any) -> tuple[argparse.Namespace, list[str]]:
        """Accepts NAME=VALUE after an option too. argparse takes a list of words only before the first option."""
        options, rest = parse(*arguments)
        options.keywords = [*options.keywords, *(word for word in rest if not word.startswith("-"))]
        return options, [word for word in rest if word.startswith("-")]

    vars(parser)["parse_known_args"] = parse_late_keywords
    return parser


def execute(options: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise UsageError("`caulk env` needs Linux")
    from caulk.workflows.env.check import examine

    if options.calls is not None and options.calls < FEWEST_CALLS:
        raise UsageError(f"--calls {options.calls} is too few for a trend: give {FEWEST_CALLS} or more")
    test_options = Options(calls=options.calls, ignored=ignored_fingerprints())
    names = [name for name in PHASES if name in (options.phase or PHASES)]
    keywords = dict(map(_keyword, options.keywords))
    user_python.prepare([user_python.default()], options.arguments, needs_probe=True)
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the phase's process is ended too
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    phases = []
    for phase in examine(options.id, keywords, names, test_options, options.timeout):
        phases.append(phase)
        if not options.json:
            write(printable(f"{phase.name:10} {_word(phase).replace('leak', 'LEAK'):12} {phase.result.reason}") + "\n")
    words = set(map(_word, phases))
    verdict = "growing" if "leak" in words else "steady" if words - {"skipped"} == {FLAT} else "inconclusive"
    if options.json:
        write(_as_json(options.id, verdict, phases) + "\n")
    else:
        write(_details(options.id, verdict, phases, options.verbose) + "\n")
    return _STATUSES[verdict]


def _keyword(word: str) -> tuple[str, object]:
    name, equals, text = word.partition("=")
    if not (equals and name.isidentifier() and name.isascii()) or keyword.iskeyword(name):
        raise UsageError(f"{word!r} is not a keyword argument: write it like frameskip=1 or render_mode=ansi")
    if text.lower() in ("true", "false", "none"):  # as text, "false" would be true
        text = text.capitalize()
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return name, ast.literal_eval(ascii(ast.literal_eval(text)))
    return name, text


def _word(phase: "Phase") -> str:
    return _WORDS.get(phase.result.outcome, phase.result.outcome)


def _details(env_id: str, verdict: str, phases: "list[Phase]", verbose: bool) -> str:
    leaking = [phase for phase in phases if phase.result.leaks]
    parts = []
    for phase in leaking:
        script = textwrap.indent(phase.reproducer or "", "    ").rstrip()
        findings = phase.result.findings_text(verbose)
        parts += [f"In {phase.name}:", findings, "To see it without caulk:", script]
    if leaking and verbose:
        parts.append(terminal.HOW_TO_ACCEPT)
    parts += dict.fromkeys(NOT_SEEN + spot for phase in phases for spot in phase.result.blind_spots)
    judged = ", ".join(phase.name for phase in phases if _word(phase) == FLAT)
    ending = {
        "growing": f"{env_id} leaks in {', '.join(phase.name for phase in leaking)}.",
        "steady": f"{env_id} does not leak in {judged}.",
        "inconclusive": f"Inconclusive: no leak was found in {env_id}, but not every phase could be judged.",
    }
    return "\n" + "\n\n".join([*parts, printable(ending[verdict])])


def _as_json(env_id: str, verdict: str, phases: "list[Phase]") -> str:
    entries = [
        {
            "phase": phase.name,
            "outcome": _word(phase),
            "reason": phase.result.reason,
            "blind_spots": phase.result.blind_spots,
            "calls": phase.result.calls,
            "findings": json.loads(as_json.render(phase.result.verdict))["findings"] if phase.result.verdict else [],
            "reproducer": phase.reproducer,
        }
        for phase in phases
    ]
    return json.dumps({"schema": as_json.SCHEMA, "env": env_id, "verdict": verdict, "phases": entries}, indent=2)
