"""Where the tests' files are."""

from pathlib import Path

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]
CASES = ROOT / "tests" / "corpus" / "cases"
CORPUS_RECORDS = ROOT / "tests" / "corpus" / "records"
RELEASED = ROOT / "tests" / "released"
RELEASED_RECORDS = RELEASED / "records"
RELEASED_RL = RELEASED / "rl"
