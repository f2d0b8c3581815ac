"""Chooses the native stack that stands for a line's growth."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from caulk.diagnosis import thresholds
from caulk.record.census import NativeFrame

NativeStack = tuple[NativeFrame, ...]


def stack_behind_growth(censuses: Sequence[Counter[NativeStack]]) -> NativeStack:
    """The stack that gained most, given each stack's live bytes at each census.

    Blocks have a stack only since the chase began, so the first census with any is the baseline: it has what the line
    needs at any one time.
    """
    seen = [sizes for sizes in censuses if sizes]
    if not seen:
        return ()
    first, last = seen[0], seen[-1]
    return _heaviest(
        {stack: max(size - first[stack], 0) + thresholds.SIZE_TIE_BREAK_SHARE * size for stack, size in last.items()}
    )


def _heaviest(weights: Mapping[NativeStack, float]) -> NativeStack:
    """Follows the heaviest function inwards from the interpreter.

    A constructor's thirty small allocations are thirty stacks, and together they outweigh one larger block elsewhere.
    """
    stacks, depth = list(weights), 0
    while len(stacks) > 1 and any(len(stack) > depth for stack in stacks):
        branches: dict[object, list[NativeStack]] = defaultdict(list)
        for stack in stacks:
            branches[_function(stack[-1 - depth]) if len(stack) > depth else None].append(stack)
        stacks, depth = max(branches.values(), key=lambda branch: sum(map(weights.__getitem__, branch))), depth + 1
    return max(stacks, key=weights.__getitem__)


def _function(frame: NativeFrame) -> tuple[str, str]:
    return frame.object, frame.symbol
