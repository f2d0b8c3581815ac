"""What Ray adds to a census: the objects that a process pins in the store, and a name for its actor."""

import bisect
from collections import Counter
from typing import Any

from caulk.record.census import ITEMS, LOCAL, MODULE, OWN, Node
from caulk.record.run import IN_OBJECT_STORE

_FIRST_STACK = 1 << 19  # above the sampler's numbers
_REFERENCE = -2  # as in native/census/ray_store.c; other rows are arrays


def charge_pins(census: dict[str, Any]) -> int | None:
    """Puts the bytes that the process pins in place of the store's pages that it happens to have touched.

    It returns them, or None outside Ray. An object that is pinned both by a reference and by an array counts once.
    """
    report = next((report for report in census["devices"] if report["framework"] == "ray"), None)
    if report is None:
        return None
    census["devices"] = [other for other in census["devices"] if other is not report]
    objects = {number: (size, stack) for number, size, stack, _ in report["objects"]}
    read = sorted((address, address + size, number) for number, size, _, address in report["objects"] if address)
    rows = [row for row in census["on_devices"] if row[1] == "ray"]
    sizes: Counter[tuple[int, int]] = Counter()
    charged = set()
    for node, _, sort, address, size, *_ in sorted(rows, key=lambda row: row[2] != _REFERENCE):
        number = address  # a reference's row has its object's
        if sort != _REFERENCE:
            index = bisect.bisect(read, address, key=lambda place: place[0]) - 1
            number = read[index][2] if index >= 0 and address < read[index][1] else 0
        if not number:
            sizes[node, 0] += size
        elif number in objects and number not in charged:
            charged.add(number)
            sizes[node, objects[number][1]] += objects[number][0]
    nodes: list[Node] = census["nodes"]
    census["stacks"] = census["stacks"] | {str(_FIRST_STACK + n): stack for n, stack in enumerate(report["stacks"], 1)}
    census["samples"] = list(census["samples"])
    for (number, stack), size in sizes.items():
        node = nodes[number - 1]
        detail = node.detail if node.detail.endswith(IN_OBJECT_STORE) else f"{node.detail} {IN_OBJECT_STORE}".strip()
        nodes[number - 1] = node._replace(bytes=node.bytes + size, opaque=0, detail=detail)
        if stack:
            census["samples"].append([number, _FIRST_STACK + stack, OWN, size, 0])
    census["resident"] += sizes.total() - report["touched"]
    return sizes.total()


def name_actor(nodes: list[Node], role: str) -> None:
    """Makes the actor a root with its class's name, where the walk came to it through Ray's own table."""
    for index, node in enumerate(nodes if role.startswith("actor ") else ()):
        if node.type == role.removeprefix("actor ") and node.objects == 1 and node.parent:
            if (node.edge, nodes[node.parent - 1].name) == (ITEMS, "actors") or (node.edge, node.name) == (
                LOCAL,
                "self",
            ):
                nodes[index] = node._replace(parent=0, edge=MODULE, name=node.type)
                return
