"""Sizes as people type them. It reads what caulk/units.py reads, which caulk.rl may not import."""

from __future__ import annotations

import re

from caulk.rl._fields import whole_number

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(b|ib|i|)|b|)", re.ASCII)


def size_in_bytes(name: str, size: int | str) -> int:
    """Checks an argument that is a size. 16GB is decimal; 16GiB and the bare 16G, as Slurm writes it, are binary."""
    if not isinstance(size, str):
        return whole_number(name, size)
    match = _SIZE.fullmatch(size.strip().lower())
    if not match:
        raise ValueError(f'{name} must be a number of bytes, or a size such as "8GB" or "512MiB", not {size!r}')
    number, prefix, suffix = match.groups()
    unit = (1000 if suffix == "b" else 1024) ** " kmgt".index(prefix or " ")
    return whole_number(name, round(float(number) * unit))
