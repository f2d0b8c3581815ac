"""Turns a linker's name into the one in the source, less its parameters and template arguments."""

import ctypes
import functools
import re
from typing import Any

_LONGEST_MANGLED = 1024  # the demangler recurses, and refuses longer ones itself only since GCC 9
_VARIANT = re.compile(r"(?<=.)[.@].*")  # .cold, .isra.0, @@GLIBC_2.2.5
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_OPERATOR = r"\boperator ?(?:\(\)|(?:new|delete)?\s?\[\]|new\b|delete\b|<=>|->\*?|<<=?|>>=?|[<>]=?)"
_TOKEN = re.compile(rf"{_OPERATOR}|\(anonymous namespace\)|.")
_QUALIFIERS = re.compile(r"(?: const| volatile| &&?)+(?=::|$)")
_RESULT_TYPE = re.compile(r".*(?<!\(anonymous)(?<!\boperator)(?<!\{unnamed) (?=.)")


def demangled(symbol: str) -> str:
    """`_ZN5World3addERKSt6vectorIiSaIiEE` gives `World::add`. A name stays mangled where there is no C++ runtime."""
    if "$" not in symbol:  # Rust writes `::` as `..` in some names
        symbol = _VARIANT.sub("", symbol)
    if not symbol.startswith("_Z"):
        return symbol
    whole = _by_runtime(symbol) if len(symbol) <= _LONGEST_MANGLED else None
    return _RUST_HASH.sub("", _without_arguments(whole)) if whole else symbol


@functools.cache
def _runtime() -> Any:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None


def _by_runtime(symbol: str) -> str | None:
    runtime = _runtime()
    if runtime is None:
        return None
    demangle = runtime["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    address = demangle(symbol.encode(), None, None, None)
    if not address:
        return None
    text = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text


def _without_arguments(name: str) -> str:
    kept, depth = [], 0
    for token in _TOKEN.findall(name):
        if token in ("<", "(", "["):
            depth += 1
        elif token in (">", ")", "]"):
            depth = max(depth - 1, 0)
        elif not depth:
            kept.append(token)
    return _RESULT_TYPE.sub("", _QUALIFIERS.sub("", "".join(kept)).strip(), count=1)
