"""caulk compare"""

import argparse
from typing import Any

from caulk.cli.options import INCONCLUSIVE_STATUS, LEAK_STATUS, folder
from caulk.cli.output import write
from caulk.diagnosis.compare import INCONCLUSIVE, WORSE, compare
from caulk.report import comparison as render
from caulk.workflows.runs.load import ignored_fingerprints
from caulk.workflows.runs.merge import diagnose_run


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "say whether one recorded run uses more memory than another"
    about = (
        "Say whether run B is better or worse in memory than run A, and what differs between them: leaks, sizes, "
        "packages and settings. Each is a folder that `caulk run` wrote, such as one in .caulk/."
    )
    statuses = "The exit status is 3 if B is worse, and 125 if caulk cannot tell."
    parser: argparse.ArgumentParser = commands.add_parser(
        "compare", help=summary, description=about, epilog=statuses, allow_abbrev=False
    )
    parser.add_argument("before", type=folder, metavar="A", help="the folder of the run to measure against")
    parser.add_argument(
        "after", type=folder, metavar="B", help="the folder of the run to judge, such as the one after a change"
    )
    parser.add_argument("--json", action="store_true", help="print the comparison as JSON")
    return parser


def execute(options: argparse.Namespace) -> int:
    ignored = ignored_fingerprints()
    comparison = compare(diagnose_run(options.before, ignored), diagnose_run(options.after, ignored))
    write((render.as_json if options.json else render.as_text)(comparison, (str(options.before), str(options.after))))
    return {WORSE: LEAK_STATUS, INCONCLUSIVE: INCONCLUSIVE_STATUS}.get(comparison.result, 0)
