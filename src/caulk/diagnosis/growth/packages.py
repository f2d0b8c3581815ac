"""Tells which installed package a file, a stack or a shared object belongs to."""

import dataclasses
import os
from collections.abc import Sequence

from caulk.diagnosis.verdict import Library
from caulk.record.census import NativeFrame, Place
from caulk.record.run import Header
from caulk.text import package_name

# Nearly every allocation ends in one of these, so a frame of theirs says nothing about whose fault it is.
_FOUNDATIONS = {"numpy", "scipy", "torch", "jax", "jaxlib", "cffi", "sympy", "functorch", "caulk"}


def library_of_module(header: Header, module: str) -> Library | None:
    package = header.imported.get(module.partition(".")[0])
    return Library(package, header.packages.get(package)) if package else None


def library_of_file(header: Header, file: str) -> Library | None:
    """None unless the file is in a folder of installed packages."""
    _, is_installed, inside = file.rpartition("-packages/")
    if not is_installed:
        return None
    module = inside.partition("/")[0].partition(".")[0]  # `numpy.libs` is NumPy's, and a module may be one file
    package = header.imported.get(module, package_name(module))
    return Library(package, header.packages.get(package), inside)


def library_at(header: Header, place: Place) -> Library | None:
    library = None if place.user else library_of_file(header, place.file)
    return library and dataclasses.replace(library, line=place.line or None, function=place.function or None)


def libraries_in(header: Header, stack: Sequence[Place]) -> list[Library]:
    """The packages between the user's line and the innermost frame, innermost first."""
    return [library for place in stack if (library := library_at(header, place))]


def is_foundation(library: Library) -> bool:
    return library.package in _FOUNDATIONS


def library_behind(header: Header, stack: Sequence[Place]) -> Library | None:
    """The package whose own code asked for what the stack made."""
    return next((library for library in libraries_in(header, stack) if not is_foundation(library)), None)


def library_of_c_memory(header: Header, stack: Sequence[Place], frames: Sequence[NativeFrame]) -> Library | None:
    """The package that allocates in C, with its shared object, and with its Python line if it has one."""
    installed = [(library, frame) for frame in frames if (library := library_of_file(header, frame.object))]
    caller = library_behind(header, stack)
    own = next(((library, frame) for library, frame in installed if not is_foundation(library)), None)
    if not installed:
        return caller
    library, frame = own or installed[0]
    if own or not caller:
        lines = (found for found in libraries_in(header, stack) if found.package == library.package)
        caller = next(lines, dataclasses.replace(library, file=None))
    named = [other for _, other in installed if other.object == frame.object and other.symbol]
    symbol = min(named, key=lambda other: other.is_near, default=None)
    return dataclasses.replace(
        caller, object=os.path.basename(frame.object), symbol=symbol_of(symbol) if symbol else None
    )


def symbol_of(frame: NativeFrame) -> str:
    return f"near {frame.symbol}" if frame.is_near else frame.symbol
