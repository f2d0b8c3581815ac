"""Asks another Python what it is and what it has."""

import ast
import functools
import glob
import importlib.machinery
import os
import subprocess
from typing import Any, NamedTuple

# For Pythons from 2.7 on. It imports nothing that a module of the user's could stand in for.
_ABOUT = """
import sys
suffix = __import__('_imp').extension_suffixes()[0] if sys.version_info >= (3, 4) else ''
answer = tuple(sys.version_info[:3]), suffix, sys.prefix, sys.path
"""
_FIND = """
import sys
try:
    name = sys.argv[1]
    specs = [finder.find_spec(name, None) for finder in sys.meta_path if hasattr(finder, 'find_spec')]
    answer = next((spec.origin or '' for spec in specs if spec), None)
except Exception:
    answer = None
"""
_HEADERS = """
import sysconfig
answer = [sysconfig.get_path('include'), sysconfig.get_path('platinclude')]
"""
_WITHOUT_WORKING_FOLDER = "import sys; sys.path[:] = [entry for entry in sys.path if entry]\n"
_MARK = "caulk-answer "  # a sitecustomize may print too
_SEND = f"\nimport sys; sys.stdout.write('\\n{_MARK}%s\\n' % (repr if str is bytes else ascii)(answer))"
_PATIENCE = 60.0  # seconds


class Facts(NamedTuple):
    executable: str
    version: tuple[int, int, int]
    suffix: str  # of its C modules, such as .cpython-312-x86_64-linux-gnu.so
    prefix: str
    path: tuple[str, ...]

    @property
    def release(self) -> str:
        return "{}.{}".format(*self.version)

    def has(self, module: str) -> bool:
        """Whether that top-level module can be imported, from anywhere but the working folder."""
        return bool(importlib.machinery.PathFinder.find_spec(module, self.path)) or self._origin_of(module) is not None

    def own_caulk(self) -> str | None:
        """The version of the caulk that is installed for it."""
        records = (name for folder in self.path for name in glob.glob("caulk-*.dist-info", root_dir=folder))
        if not (record := next(records, None)):
            return None
        package = os.path.dirname(self._origin_of("caulk") or "")
        is_ours = package and os.path.exists(os.path.join(package, "boot", "site"))  # and no other of that name
        return record.removeprefix("caulk-").removesuffix(".dist-info") if is_ours else None

    def header_folders(self) -> list[str]:
        return list(dict.fromkeys(_ask(self.executable, _HEADERS, flags=("-I",)) or ()))

    def _origin_of(self, module: str) -> str | None:
        """It has to be asked, since an editable install may have a finder of its own."""
        origin: str | None = _ask(self.executable, _FIND, module)
        return origin


@functools.cache
def facts_of(executable: str) -> Facts | None:
    """None if it does not start. Its own error then shows when the program is run."""
    answer = _ask(executable, _ABOUT)
    return Facts(executable, answer[0], answer[1], answer[2], tuple(answer[3])) if answer else None


def _ask(executable: str, question: str, *arguments: str, flags: tuple[str, ...] = ()) -> Any:
    command = [executable, *flags, "-c", _WITHOUT_WORKING_FOLDER + question + _SEND, *arguments]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONINSPECT"}
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
        )
        return ast.literal_eval(done.stdout.decode(errors="replace").rpartition(_MARK)[2].partition("\n")[0] or "None")
    except (OSError, subprocess.TimeoutExpired, ValueError, SyntaxError):
        return None
