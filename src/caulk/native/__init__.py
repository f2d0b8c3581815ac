"""The C: the preloaded sampler (`_preload`) and the extension with the census and the step clock (`_core`).

Its folders are layers, and each uses only those before it: base, sampler, hooks, census, and then module.c.
"""

import os

FOLDER = os.path.dirname(os.path.abspath(__file__))
RAY_VARIABLE = "CAULK_RAY_DAEMON"  # marks Ray's daemons, and holds what was taken out of their LD_PRELOAD


def is_ours(preloaded: str) -> bool:
    """Whether an entry of LD_PRELOAD is caulk's. It may be a link, or another installation's."""
    return os.path.dirname(os.path.realpath(preloaded)).endswith(os.path.join("caulk", "native"))


def library_path(library: str) -> str | None:
    """The path of `_preload` or `_operators`, if it was built.

    It uses no Python symbol, so any interpreter's build serves.
    """
    names = sorted(name for name in os.listdir(FOLDER) if name.startswith(f"{library}.") and name.endswith(".so"))
    return os.path.join(FOLDER, names[0]) if names else None
