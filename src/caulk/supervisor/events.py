"""Sorts the probes' events: some describe a process, and the rest are stored, each in a series that can be thinned."""

import os
from collections.abc import Hashable
from typing import Any

from caulk.record.run import Event
from caulk.record.schema import require
from caulk.supervisor import proc
from caulk.supervisor.member import Member
from caulk.supervisor.tree import Tree

_PROBE_FOLDER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "probe", "")
_FEWEST_COMPILES = 3  # of one function from one line; set-up makes hundreds of single ones


def set_up_compiles(member: Member) -> int:
    """How many of a process's compiles were among the first of their function and line, and so are no events."""
    return sum(min(count, _FEWEST_COMPILES - 1) for count, _ in member.compiles.values())


class Events:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.refusals: dict[int, float] = {}  # by process number: when an allocation last failed

    def read(self, member: Member, told: dict[str, Any], time: float) -> Event:
        totals, number = self._tree.totals(), member.process.number
        stack = [place for place in told["stack"] if not place[0].startswith(_PROBE_FOLDER)]
        event = Event(number, told["kind"], time, totals.steps, totals.updates, stack, told.get("facts", {}))
        require(Event, event)
        require(int, *(event.facts[name] for name in ("bytes", "pid", "rank") if event.facts.get(name) is not None))
        return event

    def series_of(self, member: Member, event: Event) -> Hashable | None:
        """Its series among its process's, or None if it is not to be stored."""
        process, facts = member.process, event.facts
        match event.kind:
            case "started":
                self._tree.note_origin(facts["pid"], event.stack)
                return None
            case "forked":
                process.forked, process.origin = True, process.origin or event.stack
                return None
            case "role":
                require(str, facts["role"], facts["name"])
                process.role, process.role_name = facts["role"], facts["name"]
                return None
            case "in-ray":
                member.in_ray = True
                return None
            case "rank":
                process.rank = facts["rank"]
                return None
            case "refused":
                self.refusals[process.number] = event.time
                facts["address_limit"] = proc.soft_limit(process.pid, "address space") or member.address_limit
            case "setting" | "reader" | "collect" | "empty_cache" | "governor" | "scope":
                return event.kind, facts.get("name"), facts.get("reader"), *event.stack
            case "buffer":
                return event.kind, *facts.values()
            case "compile":
                series = facts["function"], next((place for place in event.stack if place.user), None)
                count, seconds = member.compiles.get(series, (0, 0.0))
                facts["count"], facts["seconds"] = member.compiles[series] = count + 1, seconds + facts["seconds"]
                return series if facts["count"] >= _FEWEST_COMPILES else None
        return event.kind
