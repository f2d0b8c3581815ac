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
    summary = "say what changed from run A to run B"
    statuses = "It exits 3 if B is worse, and 125 if that cannot be told."
    parser: argparse.ArgumentParser = commands.add_parser(
        "compare", help=summary, description=summary, epilog=statuses, allow_abbrev=False
    )
    parser.add_argument("before", type=folder, metavar="A", help="the folder of the run to measure against")
    parser.add_argument("after", type=folder, metavar="B", help="the folder of the other run")
    parser.add_argument("--json", action="store_true", help="print it as JSON")
    return parser


def execute(options: argparse.Namespace) -> int:
    ignored = ignored_fingerprints()
    comparison = compare(diagnose_run(options.before, ignored), diagnose_run(options.after, ignored))
    write((render.as_json if options.json else render.as_text)(comparison, (str(options.before), str(options.after))))
    return {WORSE: LEAK_STATUS, INCONCLUSIVE: INCONCLUSIVE_STATUS}.get(comparison.result, 0)
