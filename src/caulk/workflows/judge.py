"""From a run's folder to its verdict."""

import sys
from pathlib import Path

from caulk.diagnosis.diagnose import diagnose
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.record import store
from caulk.record.run import Record
from caulk.supervisor.identity import is_lost

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

RUNS = Path(".caulk")


def judge(file: Path, ignored: frozenset[str]) -> Verdict:
    return diagnose(load(file), ignored)


def judge_run(run: Path, ignored: frozenset[str]) -> Verdict:
    return judge(store.find(run), ignored)


def load(file: Path) -> Record:
    record = store.read(file)
    if is_lost(record.header):
        record = store.read(file)  # it may have ended since
        if record.header.ended == "running":
            record.header.ended = "lost"
    return record


def newest_run() -> Path:
    """Default folders are named by their time, so that copying them changes nothing."""
    files = sorted(RUNS.glob(f"*/{store.PATTERN}"), key=lambda file: (file.parent.name[:1].isdigit(), file.parent.name))
    if not files:
        raise UsageError(f"there is no run in {RUNS}/ here: name a run's folder, or make one with `caulk run`")
    return files[-1]


def ignored_fingerprints(folder: Path) -> frozenset[str]:
    """`ignore` under [tool.caulk] in the nearest pyproject.toml."""
    file = next((path for parent in (folder, *folder.parents) if (path := parent / "pyproject.toml").is_file()), None)
    if file is None:
        return frozenset()
    text = ""
    try:
        text = file.read_bytes().decode("utf-8-sig", errors="replace")
        tools = tomllib.loads(text).get("tool")
    except (OSError, tomllib.TOMLDecodeError) as error:
        if "caulk" not in text:
            return frozenset()  # not our business
        raise UsageError(f"cannot read [tool.caulk] in {str(file)!r} ({error}): correct the file") from error
    settings = tools.get("caulk", {}) if isinstance(tools, dict) else {}
    ignored = settings.get("ignore", []) if isinstance(settings, dict) and set(settings) <= {"ignore"} else None
    if not isinstance(ignored, list) or not all(isinstance(entry, str) for entry in ignored):
        raise UsageError(f'[tool.caulk] in {str(file)!r} has one setting: write it as ignore = ["fingerprint", ...]')
    return frozenset(entry.strip().lower() for entry in ignored)
