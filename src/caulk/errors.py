"""Failures that are the user's to mend, each as one line that says what to do."""

import errno
import os

_ADVICE = {
    errno.ENOSPC: "free some space on that disk",
    errno.EDQUOT: "free some space under your quota",
    errno.EFBIG: "raise `ulimit -f`",
    errno.EMFILE: "raise `ulimit -n`",
    errno.EACCES: "check its permissions",
    errno.EROFS: "work in a folder that you can write to",
}


class UsageError(Exception):
    """Bad input. The message is one line that says what to do; the command exits with 2."""


def explained(error: OSError) -> str:
    """A message for a failure of the system that no command has words of its own for."""
    if error.errno == errno.ENOENT and not working_folder():
        return "the working folder has been deleted: change to one that exists"
    what = f"cannot use {str(error.filename)!r}" if error.filename else "cannot go on"
    return f"{what} ({error.strerror or error}): {_ADVICE.get(error.errno or 0, 'fix that, and try again')}"


def working_folder() -> str:
    """The working folder's path, or an empty text if it has been deleted."""
    try:
        return os.getcwd()
    except OSError:
        return ""
