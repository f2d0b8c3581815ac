"""Finds the repeats in a buffer from the hashes of a few rows (native/census/rows.c). No hash reaches the record.

A still picture makes any two frames equal. So a plane counts as a repeat only if it follows another at the moments when
it changes.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from caulk.record.census import Repeats

_LONGEST_LAG = 8  # rows: an n-step return, or envs that take turns
_FEWEST_CHANGES = 4
_AGREEMENT = 0.7  # a new episode, or the write head, breaks the pattern for a row

Position = tuple[int, int]  # a column's number, and a plane in its rows


@dataclass
class _Column:
    node: int
    elements: int
    item_size: int
    byte_scales: int = -1  # a bit for each way of reading its floats as bytes that has held so far
    rows: dict[int, list[int]] = field(default_factory=dict)


def find_repeats(rows: list[list[Any]]) -> list[Repeats]:
    found: dict[tuple[int, ...], _Column] = {}
    for node, address, index, elements, item_size, byte_scales, hashes in sorted(rows):
        column = found.setdefault((node, address, elements, item_size, len(hashes)), _Column(node, elements, item_size))
        column.byte_scales &= byte_scales
        column.rows[index] = hashes
    columns = [column for column in found.values() if len(column.rows) > _LONGEST_LAG]
    originals = _originals(columns)
    result = []
    for number, column in enumerate(columns):
        planes = len(next(iter(column.rows.values())))
        sources = [originals.get((number, plane), (number, plane)) for plane in range(planes)]
        needed = len({source for source in sources if source[0] == number})
        original = next((columns[other].node for other, _ in sources if other != number), 0)
        holds_bytes = bool(column.byte_scales) and len({tuple(row) for row in column.rows.values()}) > 1
        row_bytes = column.elements * column.item_size
        result.append(Repeats(column.node, row_bytes, planes, needed, column.item_size, holds_bytes, original))
    return result


def _originals(columns: list[_Column]) -> dict[Position, Position]:
    """For each position that is tied to others, the first of them."""
    seen: dict[tuple[int, int], list[Position]] = defaultdict(list)
    for number, column in enumerate(columns):
        for index, row in column.rows.items():
            for plane, digest in enumerate(row):
                seen[index, digest].append((number, plane))
    first: dict[Position, Position] = {}

    def root(position: Position) -> Position:
        while position in first:
            position = first[position]
        return position

    for number, column in enumerate(columns):
        for plane in range(len(next(iter(column.rows.values())))):
            for other in _followed(column, (number, plane), seen):
                low, high = sorted((root((number, plane)), root(other)))
                if low != high:
                    first[high] = low
    return {position: root(position) for position in first}


def _followed(column: _Column, position: Position, seen: dict[tuple[int, int], list[Position]]) -> list[Position]:
    plane, rows = position[1], column.rows
    changes = [index for index in rows if index - _LONGEST_LAG in rows and index - 1 in rows]
    changes = [index for index in changes if rows[index][plane] != rows[index - 1][plane]]
    matches = Counter(
        (other, lag)
        for index in changes
        for lag in range(_LONGEST_LAG + 1)
        for other in seen.get((index - lag, rows[index][plane]), ())[:64]
        if other != position
    )
    least = max(_AGREEMENT * len(changes), _FEWEST_CHANGES)
    return [other for (other, _), count in matches.items() if count >= least]
