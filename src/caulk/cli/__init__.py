"""The `caulk` command. One file a subcommand, each with `add_parser` and `execute`.

Nothing else may be imported here: until `main` has begun, the user's modules come first.
"""

from caulk import imports, streams


def main(arguments: list[str] | None = None) -> int:
    """Runs a command. With no `arguments` it reads sys.argv, and takes the process for caulk's own."""
    if arguments is None:
        imports.isolate()
        streams.fill_closed()
    from caulk.cli.dispatch import dispatch

    return dispatch(arguments)
