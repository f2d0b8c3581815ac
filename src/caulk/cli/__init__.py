"""The `caulk` command. One file a subcommand, each with `add_parser` and `execute`.

Nothing else that has a file may be imported here: until `main` has begun, the user's modules come first.
"""

import gc

from caulk import imports, streams

_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # imports, censuses and records make many objects, and few cycles


def main(arguments: list[str] | None = None) -> int:
    """Runs a command. With no `arguments` it reads sys.argv, and takes the process for caulk's own."""
    if arguments is None:
        imports.isolate()
        streams.fill_closed()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from caulk.cli.dispatch import dispatch

    status = dispatch(arguments)
    if arguments is None:
        gc.freeze()  # or Python would look for cycles in all of it, just before it exits
    return status
