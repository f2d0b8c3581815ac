"""Joins the census's GPU buffers with the lines in torch's allocation history, by address."""

from collections import Counter
from typing import Any

from caulk.record.census import OWN, UNHELD_NATIVE, Blocks, Pool

_FIRST_STACK = 1 << 20  # above the sampler's numbers
_REMEMBERED_SIZE = 1 << 20  # as LISTED_SIZE in native/census/devices.c
_ROUNDING = 512  # torch's, of each block


def digest_pools(census: dict[str, Any], remembered: dict[tuple[int, int], Any]) -> list[Pool]:
    """Adds the history's stacks to `census`. `remembered` keeps large buffers' stacks for when the history is off."""
    reports = census.pop("devices")
    numbers: dict[tuple[Any, ...], int] = {}
    census["stacks"] = {key: stack for key, stack in census["stacks"].items() if int(key) < _FIRST_STACK}

    def number(stack: Any) -> int:
        key = tuple(map(tuple, stack or ()))
        if key and key not in numbers:
            numbers[key] = _FIRST_STACK + len(numbers)
            census["stacks"][str(numbers[key])] = stack
        return numbers.get(key, 0)

    pools, still_held = [], {}
    for report in reports:
        stacks = report.get("stacks", [])
        history = {address: (size, stacks[index]) for address, size, index in report.get("blocks", ())}
        sharers = sum(other["framework"] == report["framework"] for other in reports)
        held: Counter[int] = Counter()
        pinned: Counter[int] = Counter()
        lines: Counter[tuple[int, int, str]] = Counter()
        for node, framework, ordinal, address, size, unused, stack in census["on_devices"]:
            if framework == report["framework"] and ordinal in (report["ordinal"], -1):
                known = history.pop(address, (0, remembered.get((address, size))))[1]
                if known and size >= _REMEMBERED_SIZE:
                    still_held[address, size] = known
                parts = sharers if ordinal == -1 else 1
                held[node] += size // parts
                pinned[node] += unused // parts
                lines[node, stack or number(known), OWN] += size // parts
        # Without every address, a block that the census did not list may well have a holder.
        complete = not any(row[1:4] == [report["framework"], report["ordinal"], 0] for row in census["on_devices"])
        for size, stack in history.values():
            if size > _ROUNDING and (complete or size >= _REMEMBERED_SIZE):
                lines[0, number(stack), UNHELD_NATIVE] += size
        explains_peak = report.get("peak_over_now", 0) >= (report["peak"] - report["in_use"]) / 2 > 0
        pools.append(
            Pool(
                **{key: report.get(key) for key in ("framework", "ordinal", "uuid", "name", "total", "limit", "pool")},
                in_use=report["in_use"],
                peak=report["peak"],
                peak_stack=number(stacks[report["peak_stack"]]) if explains_peak else 0,
                held=[[node, size, pinned[node]] for node, size in held.items()],
                blocks=[Blocks(node, stack, role, size, 0) for (node, stack, role), size in lines.items() if stack],
            )
        )
    remembered.clear()
    remembered.update(still_held)
    return pools
