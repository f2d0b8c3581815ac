"""Joins a framework's figures for a GPU with the census's buffers and samples."""

from collections import Counter
from typing import Any, NamedTuple

from caulk.record.census import FRAMELESS, OWN, UNHELD_NATIVE, Blocks, Pool

_TORCH_ROUNDING = 512  # as in native/census/devices.c
_MOST_CORRECTION = 2  # of an estimate; what is missing beyond that was allocated before the probe started
_SEVERAL = -1  # the ordinal of an array that is spread over several cards


class _Buffers(NamedTuple):
    """A row of a census's `on_devices`: the buffers of one holder, from one stack if that is known."""

    node: int
    framework: str
    ordinal: int
    address: int
    bytes: int
    pinned: int
    stack: int
    number: int
    rounding: int

    def part(self, parts: int) -> "_Buffers":
        return self._replace(bytes=self.bytes // parts, pinned=self.pinned // parts, rounding=self.rounding // parts)


class _Samples(NamedTuple):
    """A row of a census's `device_lines`: the sampled blocks of one stack and holder, which may be none."""

    node: int
    ordinal: int
    stack: int
    bytes: int
    estimate: int


def digest_pools(census: dict[str, Any]) -> list[Pool]:
    """The pools of a census, from which it takes the frameworks' reports."""
    reports = census.pop("devices")
    peaks = {ordinal: (size, stack) for ordinal, size, stack in census.pop("device_peaks")}
    rows = [_Buffers(*row) for row in census["on_devices"]]
    pools = []
    for report in reports:
        framework, ordinal = report["framework"], report["ordinal"]
        cards = sum(other["framework"] == framework for other in reports)
        buffers = [
            row if row.ordinal == ordinal else row.part(cards)
            for row in rows
            if row.framework == framework and row.ordinal in (ordinal, _SEVERAL)
        ]
        if framework == "torch":
            samples = [row for row in (_Samples(*row) for row in census["device_lines"]) if row.ordinal == ordinal]
            pools.append(_pool(report, buffers, samples, *peaks.get(ordinal, (0, FRAMELESS))))
        elif buffers or "in_use" in report:
            pools.append(_pool(report, buffers, [], 0, FRAMELESS))
    return pools


def _pool(report: dict[str, Any], buffers: list[_Buffers], samples: list[_Samples], peak: int, stack: int) -> Pool:
    asked = sum(row.bytes for row in buffers)
    in_use = report.get("in_use", asked)
    slack = max(in_use - report.get("requested", asked), 0)
    # An allocator that rounds less than the usual one, or not at all, has less slack than the census expects.
    rounded = min(slack / max(sum(row.rounding for row in buffers), 1), 1)
    held: Counter[int] = Counter()
    pinned: Counter[int] = Counter()
    for row in buffers:
        held[row.node] += row.bytes + int(rounded * row.rounding)
        pinned[row.node] += row.pinned
    unheld, rounding = max(in_use - held.total(), 0), None
    if "requested" in report:
        unheld_blocks = max(report["allocations"] - sum(row.number for row in buffers), 0)
        at_most = max(report["requested"] - asked, 0) + (_TORCH_ROUNDING - 1) * unheld_blocks
        unheld, rounding = min(unheld, at_most), max(unheld - at_most, 0)
    lines = [
        *(Blocks(row.node, row.stack, OWN, row.bytes, 0) for row in buffers),
        *(Blocks(row.node, row.stack, OWN, row.estimate, 0) for row in samples if row.node),
        *_unheld_lines([row for row in samples if not row.node], unheld),
    ]
    return Pool(
        **{key: report.get(key) for key in ("framework", "ordinal", "uuid", "name", "total", "limit", "pool")},  # type: ignore[arg-type]
        in_use=in_use,
        peak=max(report.get("peak", in_use), peak),  # the program may reset the allocator's own
        peak_stack=stack if peak >= report.get("peak", 0) else FRAMELESS,
        held=[[node, size, pinned[node]] for node, size in held.items()],
        blocks=[blocks for blocks in lines if blocks.stack != FRAMELESS],
        rounding=rounding,
        has_statistics="in_use" in report,
    )


def _unheld_lines(samples: list[_Samples], unheld: int) -> list[Blocks]:
    """Shares out the bytes that have no holder. Their total is exact, so the estimates are scaled to fit it."""
    certain, estimated = sum(row.bytes for row in samples), sum(row.estimate - row.bytes for row in samples)
    of_certain = min(unheld / max(certain, 1), 1)
    of_estimated = min(max(unheld - certain, 0) / max(estimated, 1), _MOST_CORRECTION)
    sizes = (int(of_certain * row.bytes + of_estimated * (row.estimate - row.bytes)) for row in samples)
    return [Blocks(0, row.stack, UNHELD_NATIVE, size, 0) for row, size in zip(samples, sizes, strict=True)]
