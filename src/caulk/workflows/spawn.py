"""Starts another process of caulk's own, in which none of the user's modules can shadow one that it needs."""

import os
import sys

from caulk import imports, native

_START = """import sys
root, *path = sys.argv[1].split('\\n')
sys.path.insert(0, root)
from caulk import imports, streams
sys.path[:] = path
imports.isolate()
streams.fill_closed()
from {} import main
sys.exit(main(sys.argv[2:]))"""


def command(module: str, *arguments: str) -> list[str]:
    """The command line that calls the module's `main` with the arguments.

    That process finds its dependencies where this one does.
    """
    root = os.path.dirname(os.path.dirname(native.FOLDER))
    path = [entry for entry in imports.users_path() if isinstance(entry, str) and os.path.isabs(entry)]
    return [sys.executable, "-I", "-c", _START.format(module), "\n".join([root, *path]), *arguments]
