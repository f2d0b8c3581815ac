"""Starts another process of caulk's own, which sees none of the user's modules and none of their PYTHONPATH."""

import os
import sys

from caulk import native

_START = "import sys; sys.path[:] = sys.argv[1].split('\\n'); from {} import main; sys.exit(main(sys.argv[2:]))"


def command(module: str, *arguments: str) -> list[str]:
    """It calls the module's `main` with the arguments."""
    path = [os.path.dirname(os.path.dirname(native.FOLDER)), *filter(_is_library, sys.path)]
    return [sys.executable, "-I", "-c", _START.format(module), "\n".join(path), *arguments]


def _is_library(entry: str) -> bool:
    """The script's own folder may have a file with the name of a module that we need."""
    return "-packages" in entry or entry.startswith((sys.prefix, sys.base_prefix))
