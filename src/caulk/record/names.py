"""Tells a name that a programmer could have written from one that is the program's data, by its shape alone."""

import functools
import re

from caulk.record.census import (
    ATTRIBUTE,
    CLOSURE,
    DEFAULT,
    FRAME,
    INSIDE,
    LAST_TRACEBACK,
    LOCAL,
    MODULE,
    OUTPUT_HISTORY,
)

VARIABLES = (ATTRIBUTE, LOCAL, CLOSURE, DEFAULT)  # edges

_LONGEST, _MOST_DIGITS = 80, 4  # of one word
_MOST_DIGITS_IN_A_PACKAGE = 5  # numpy.random._mt19937
_MOST_DIGITS_IN_A_SYMBOL = 12  # Cython counts the letters of each part: __pyx_pw_5numpy_6random_7_mt19937_1jump
_LONGEST_KEY = 32
_REMEMBERED = 16384  # answers: each census has much the same names
# No name; the roots of native/census/roots.c; <lambda> and its like; a comprehension's iterator; pytest's
# temporaries; ctypes' arrays; and the stand-ins for names that were left out.
_GIVEN = re.compile(
    rf"|{OUTPUT_HISTORY}|{LAST_TRACEBACK}|the test runner|<[\w :]+>|\.\d|@py_\w+|\w+?(_Array_\d+)+",
)
_QUALIFIED = re.compile(r"[\w.<>-]+(?:[(\[][\w.\[\], ]*[)\]])?")  # such as RayTaskError(ValueError)


@functools.lru_cache(_REMEMBERED)
def is_variable_name(name: str) -> bool:
    return (name.isidentifier() and _is_word(name, _MOST_DIGITS)) or bool(_GIVEN.fullmatch(name))


@functools.lru_cache(_REMEMBERED)
def is_qualified_name(name: str) -> bool:
    """Whether it could be the name of a class, a function or a module."""
    most = _MOST_DIGITS_IN_A_PACKAGE if "." in name else _MOST_DIGITS
    is_plain = _QUALIFIED.fullmatch(name) and all(_is_word(word, most) for word in name.split("."))
    return bool(is_plain or _GIVEN.fullmatch(name))


def is_symbol_name(name: str) -> bool:
    """Whether it could be the name of a compiled function, and not one that was generated from data."""
    words = re.findall(r"\w+", name)
    return all(len(word) <= 2 * _LONGEST and sum(map(str.isdigit, word)) <= _MOST_DIGITS_IN_A_SYMBOL for word in words)


def is_field_name(name: str) -> bool:
    """Whether a dict's key is plain enough to keep, by the same rule as in the C."""
    return len(name) <= _LONGEST_KEY and bool(re.fullmatch(r"[A-Za-z_/]*\d?[A-Za-z_/]*", name, re.ASCII))


def suits_edge(edge: str, name: str) -> bool:
    if edge in VARIABLES:
        return is_variable_name(name)
    return edge not in (MODULE, FRAME, INSIDE) or is_qualified_name(name)


def _is_word(word: str, most_digits: int) -> bool:
    return len(word) <= _LONGEST and not word[:1].isdigit() and sum(map(str.isdigit, word)) <= most_digits
