"""Finds what holds objects, without holding them."""

import dataclasses
import sys
import weakref
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from caulk import text
from caulk.diagnosis.heap import retainers
from caulk.diagnosis.heap.retainers import Chain
from caulk.remedy import arrays

_MOST_SHOWN = 5


class Trace(NamedTuple):
    """Follows an object that we have let go of. One that allows no weak reference is taken to be alive."""

    address: int
    what: str
    reference: "weakref.ref[Any] | None"
    memory: "weakref.ref[Any] | None"  # a tensor's storage, which its aliases keep without it

    @classmethod
    def of(cls, thing: object) -> "Trace":
        try:
            reference = weakref.ref(thing)
        except TypeError:
            return cls(id(thing), arrays.describe(thing), None, None)
        owns_memory = arrays.is_array(thing) and not arrays.is_part(thing)
        memory = weakref.ref(arrays.memory_of(thing)) if owns_memory else None
        return cls(id(thing), arrays.describe(thing), reference, memory)

    def object_is_alive(self) -> bool:
        return self.reference is None or self.reference() is not None

    def is_alive(self) -> bool:
        return self.object_is_alive() or bool(self.memory and self.memory() is not None)


@dataclasses.dataclass(frozen=True, repr=False)
class HolderPath:
    """What holds an object. It prints as in a verdict, and does not refer to the object."""

    what: str
    _chains: tuple[Chain, ...]

    @property
    def holder(self) -> str | None:
        """The most informative path, as in the JSON; None if nothing holds the object."""
        return self._chains[0].text if self._chains else None

    @property
    def holders(self) -> list[str]:
        return [chain.text for chain in self._chains]

    def __bool__(self) -> bool:
        return bool(self._chains)

    def __repr__(self) -> str:
        lines = [self.what if self else f"{self.what}: nothing holds it."]
        for index, chain in enumerate(self._chains[:_MOST_SHOWN]):
            lines += text.draw_path(chain.links(self.what), "   And by" if index else "   Held by")
        if hidden := self._chains[_MOST_SHOWN:]:
            lines.append(f"   And by {len(hidden)} more, in .holders")
        lines += [f"   {advice}" for advice in dict.fromkeys(chain.advice for chain in self._chains) if advice]
        return text.for_stream("\n".join(map(text.printable, lines)), sys.stdout)


def can_walk() -> bool:
    try:
        asking().prepare()
    except RuntimeError:
        return False
    return True


def asking() -> Any:
    try:
        from caulk.probe import heap_query, load

        load()
    except (ImportError, OSError) as error:
        raise RuntimeError(
            f"caulk cannot walk the heap here ({error}): that needs Linux with glibc, and caulk built for this Python"
        ) from None
    return heap_query


def seek(
    sought: Collection[int] = (),
    later: Collection[int] = (),
    shut: Collection[int] = (),
    with_arrays: bool = False,
    this_thread: bool = False,
) -> tuple[list[tuple[int, Any, int, int]], dict[int, Any]]:
    asking().prepare()
    from caulk.native import _core

    return _core.find_retainers(tuple(sought), tuple(later), tuple(shut), with_arrays, this_thread)


def find(traces: Sequence[Trace], containers: Collection[int] = ()) -> list[HolderPath]:
    """The holder path of each traced object.

    A variable that names an object, or one of the `containers` that it came in, is the holder of last resort.
    """
    sought = {trace.address for trace in traces if trace.object_is_alive()}
    hits, tree = seek(sought, {*sought, *containers})
    found: dict[int, list[Chain]] = {}
    for address, _, node, late in hits:
        found.setdefault(address, []).append(retainers.chain_to(node, tree, bool(late)))
    by_trace = [list(found.get(trace.address, ())) for trace in traces]
    unexplained = [
        (trace, known)
        for trace, known in zip(traces, by_trace, strict=True)
        if trace.memory and retainers.say_little(known)
    ]
    if unexplained:
        _add_sharers(unexplained)
    return [
        HolderPath(trace.what, retainers.most_informative(known) if trace.is_alive() else ())
        for trace, known in zip(traces, by_trace, strict=True)
    ]


def _add_sharers(unexplained: list[tuple[Trace, list[Chain]]]) -> None:
    """Adds the paths of the arrays that share a traced array's memory.

    Views, aliases and gradients refer to an array's memory where no traversal leads.
    """
    by_memory = {
        id(trace.memory()): (trace, known)
        for trace, known in unexplained
        if trace.memory and trace.memory() is not None
    }
    hits, tree = seek(with_arrays=True)
    for address, array, node, _ in hits:
        gradient = arrays.gradient_of(array)
        for user, suffix in ((array, ""), (gradient, ".grad")):
            trace, known = by_memory.get(id(arrays.memory_of(user)), (None, []))
            if trace and not (address == trace.address and trace.object_is_alive()):
                through = arrays.describe(array) + ("" if suffix else ", which shares its memory")
                known.append(dataclasses.replace(retainers.chain_to(node, tree, False), through=through, suffix=suffix))
