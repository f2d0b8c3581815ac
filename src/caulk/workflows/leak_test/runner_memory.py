"""Leaves out what the test runner keeps: captured output, log records, warnings, and the calls that a mock notes."""

import io
import sys
import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from caulk.record.census import MODULE, Census, Node

# The first is made by native/census/walk.c, from the packages that probe/leak_test.py names.
_ROOTS = ("the test runner.", "_pytest.", "coverage.", "hypothesis.", "caulk.probe.")
_SCRIPTS = ("/pytest", "/py.test")
_FIXTURES_VALUE = "cached_result"  # pytest holds it, but it is the user's


def log_handlers() -> list[Any]:
    """pytest's log handlers, which keep each record and its text."""
    handlers = sys.modules["logging"].root.handlers if "logging" in sys.modules else ()
    return [handler for handler in handlers if type(handler).__name__ == "LogCaptureHandler"]


def captures() -> dict[str, Any]:
    """For a mark: the addresses of what captures output now, and at most how much C memory those streams have."""
    streams = [sys.stdout, sys.stderr, *(handler.stream for handler in log_handlers())]
    size = 0
    for stream in streams:
        if isinstance(stream, io.StringIO) and not stream.closed:
            size += 5 * io.StringIO.tell(stream)  # four bytes a letter, and room to grow
        elif isinstance(stream, io.TextIOWrapper) and isinstance(stream.buffer, io.BytesIO) and not stream.closed:
            size += 5 * io.BytesIO.tell(stream.buffer) // 4
    logs = [handler.records for handler in log_handlers()]
    logs.append(getattr(getattr(warnings, "_showwarnmsg_impl", None), "__self__", []))  # of catch_warnings(record=True)
    return {"captures": [*map(id, streams + logs)], "captured": size}


def without_runner_memory(census: Census, addresses: Collection[int]) -> Census:
    """The census without what the test runner holds.

    Its bytes are counted with the minor modules', so that they are neither a holder's nor unexplained.
    """
    hidden = [False]
    for node in census.nodes:
        is_root = node.edge == MODULE and f"{node.name}.".startswith(_ROOTS)
        is_below = hidden[node.parent] and node.name != _FIXTURES_VALUE
        hidden.append(is_below or is_root or node.address in addresses)
    nodes = list(zip(census.nodes, hidden[1:], strict=True))
    return replace(
        census,
        nodes=[_emptied(node) if is_hidden else node for node, is_hidden in nodes],
        blocks=[blocks for blocks in census.blocks if not hidden[blocks.node]],
        minor_bytes=census.minor_bytes + sum(node.bytes for node, is_hidden in nodes if is_hidden),
        stacks={
            number: [*stack[:1], *(place for place in stack[1:] if not place.file.endswith(_SCRIPTS))]
            for number, stack in census.stacks.items()
        },
    )


def _emptied(node: Node) -> Node:
    return node._replace(bytes=0, reserved=0, pinned=0, items=0, graphs=0, opaque=0, envs=0, handles=0, carrier=0)
