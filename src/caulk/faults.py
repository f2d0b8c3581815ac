"""Describes an error that caulk survives, for a record."""

import os

_PACKAGE = os.path.dirname(os.path.abspath(__file__)) + os.sep


def described(error: BaseException) -> str:
    """An error's type, and the last line of caulk's that it passed.

    Its text may quote a secret, and its repr run any code.
    """
    place, link = "", error.__traceback__
    while link:
        if (file := link.tb_frame.f_code.co_filename).startswith(_PACKAGE):
            place = f" at {file.removeprefix(_PACKAGE)}:{link.tb_lineno}"
        link = link.tb_next
    return type(error).__name__ + place
