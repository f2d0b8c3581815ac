"""Completes a census that left out the libraries, the garbage and the unheld samples because they had not changed."""

from typing import Any

from caulk.record.census import GARBAGE, MODULE, UNNAMED, Node


def complete(census: dict[str, Any], last_whole: dict[str, Any] | None) -> dict[str, Any] | None:
    """Changes `census` in place, and returns the latest whole one."""
    drift = census.pop("drift")
    if census["whole"] or last_whole is None:
        return census if census["whole"] else None
    nodes = last_whole["nodes"]
    first = next(  # they were walked last
        index
        for index, node in enumerate(nodes)
        if node.edge in (UNNAMED, GARBAGE) or (node.edge == MODULE and node.library)
    )
    shift = len(census["nodes"]) - first

    def moved(number: int) -> int:
        return number and number + shift

    census["nodes"] += [Node(moved(node.parent), *node[1:]) for node in nodes[first:]] if shift else nodes[first:]
    for field in ("samples", "closers", "on_devices", "device_lines", "evictions", "stores"):
        census[field] += [[moved(number), *rest] for number, *rest in last_whole[field] if not 0 < number <= first]
    for field in ("stacks", "stack_occasions"):
        census[field] = last_whole[field] | census[field]
    census["recursions"] = last_whole["recursions"]
    census["kernels"] = last_whole.get("kernels", {})
    if "native_blocks" in last_whole:
        census["native_blocks"] = last_whole["native_blocks"]
    census["minor_bytes"] = last_whole["minor_bytes"] + drift
    return last_whole
