"""Tells the supervisor of the uncaught exception that ends the program. Its message never leaves here."""

from __future__ import annotations

import sys

from caulk.native import _core
from caulk.probe import library, peek

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

_BEFORE_SIZE = ("you tried to allocate ", "Out of memory allocating ")  # in the words of torch and of XLA, on the host
_MOST_DIGITS = 19


def tell(error: BaseException | None) -> None:
    """Sends a "failed" event if `error`, which is `sys.last_value`, is what ended the program."""
    kind = type(error)
    if not issubclass(kind, BaseException) or issubclass(kind, SystemExit | KeyboardInterrupt) or hasattr(sys, "ps1"):
        return
    link = vars(BaseException)["__traceback__"].__get__(error)
    if link and link.tb_frame.f_back:  # it was caught, by something such as pytest that keeps it for a debugger
        return
    codes: list[CodeType] = []
    offsets: list[int] = []
    while link:
        codes.append(link.tb_frame.f_code)
        offsets.append(link.tb_lasti)
        link = link.tb_next
    stack = _core.stack_number_of(codes[::-1], offsets[::-1])
    name = vars(type)["__name__"].__get__(kind)
    library.event("failed", stack, type=name, **(_array_asked_for(error) or _bytes_asked_for(error)))


def tell_of_import(error: BaseException | None) -> None:
    """Sends an "importing" event if `error`, which is `sys.last_value`, came while a library was being imported."""
    link = vars(BaseException)["__traceback__"].__get__(error) if issubclass(type(error), BaseException) else None
    while link:
        code, name = link.tb_frame.f_code, dict.get(link.tb_frame.f_globals, "__name__", "__main__")
        is_import = code.co_name == "<module>" and type(name) is str and name != "__main__"
        if is_import and not _core.is_user_file(code.co_filename):
            return library.event("importing", 0, module=name.partition(".")[0])
        link = link.tb_next


def first_argument(error: object, kind: type) -> object:
    """The error's first argument, if it is of exactly that type.

    To compare anything else would run the program's code.
    """
    arguments = vars(BaseException)["args"].__get__(error)
    return arguments[0] if arguments and type(arguments[0]) is kind else None


def _array_asked_for(error: object) -> dict[str, int]:
    """The rows and bytes of the array in NumPy's MemoryError; empty for any other error."""
    numpy = _core.tables.get("numpy")
    own = peek.attributes(error) if issubclass(type(error), MemoryError) else {}
    shape, dtype = own.get("shape"), own.get("dtype")
    if not numpy or not issubclass(type(dtype), numpy["dtype"]) or type(shape) is not tuple:
        return {}
    if not shape or any(type(length) is not int for length in shape):
        return {}
    size = vars(numpy["dtype"])["itemsize"].__get__(dtype)
    for length in shape:
        size *= length
    return {"rows": shape[0], "bytes": size}


def _bytes_asked_for(error: object) -> dict[str, int]:
    """The bytes that torch or XLA could not get on the host; empty for any other error."""
    words = first_argument(error, str) if issubclass(type(error), RuntimeError | ValueError) else None
    for sign in _BEFORE_SIZE:
        number, found, _ = words.partition(sign)[2].partition(" bytes") if type(words) is str else ("", "", "")
        if found and number.isdecimal() and len(number) <= _MOST_DIGITS:
            return {"bytes": int(number)}
    return {}
