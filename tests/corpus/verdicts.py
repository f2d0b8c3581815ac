"""Writes what `caulk report` says of each stored run, as JSON, text and a page, to diff before and after a change.

Usage: python tests/corpus/verdicts.py FOLDER
"""

import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from paths import CORPUS_RECORDS  # noqa: E402
from stored_runs import caulk_in_process, unpack  # noqa: E402


def main(out):
    out.mkdir(parents=True, exist_ok=True)
    for archive in sorted(CORPUS_RECORDS.glob("*/*.tar.xz")):
        name = f"{archive.parent.name}-{archive.name.removesuffix('.tar.xz')}"
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            unpack(archive, Path("run"))
            (out / f"{name}.json").write_text(caulk_in_process("report", "run", "--json").stdout)
            (out / f"{name}.txt").write_text(caulk_in_process("report", "run", "--html", f"{out / name}.html").stdout)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
