"""Sizes, durations and counts, as people type and read them."""

import re

from caulk.errors import UsageError

MEGABYTE = 1e6

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "min": 60, "s": 1, "sec": 1}
_LARGEST = 2**62
_WHOLE_TOLERANCE = 1e-6  # 1.1k is not exactly 1100 in floating point
_ROUNDS_TO_THOUSAND, _ROUNDS_TO_TEN = 999.5, 9.95
_SHORTENED_COUNT = 100_000  # from here on, 100k
_DECIMALS_BELOW, _SECONDS_BELOW = 10, 120  # seconds
_GIVEN_LIMITS = ("--limit", "limit=", "Slurm", "cgroup", "ulimit -v")  # sources that a person has set
_HOURS_BELOW = 48


def bytes_in(text: str) -> float | None:
    """The bytes in a size as people type it, or None if it is no size.

    16GB is decimal; 16GiB and the bare 16G, as Slurm and Docker write it, are binary.
    """
    match = re.fullmatch(_NUMBER + r"\s*(?:([kmgt])(b|ib|i|)|b|)", text.strip().lower(), re.ASCII)
    if not match:
        return None
    number, prefix, suffix = match.groups()
    return float(number) * int((1000 if suffix == "b" else 1024) ** " kmgt".index(prefix or " "))


def parse_size(text: str) -> int:
    """A size from the command line, in bytes. Raises UsageError if it is no size, or under 1 MB."""
    size = bytes_in(text) or 0
    if not MEGABYTE <= size < _LARGEST:
        raise UsageError(f"{text!r} is not a memory size of 1MB or more: write it like 16GB, 512MiB or 1.5G")
    return int(size)


def size_argument(name: str, size: int | str | None) -> int | None:
    """A function's argument in bytes, from a number or a size as people type it. Raises ValueError under 1 MB."""
    try:
        return None if size is None else parse_size(size if isinstance(size, str) else f"{size:.0f}")
    except (UsageError, TypeError, ValueError):
        raise ValueError(f'{name} is a size of 1 MB or more, in bytes or as "16GB", not {size!r}') from None


def parse_duration(text: str) -> float:
    cleaned = text.strip().lower()
    part = _NUMBER + r"\s*(d|h|min|m|sec|s)\s*"
    seconds = 0.0
    if re.fullmatch(_NUMBER, cleaned, re.ASCII):
        seconds = float(cleaned)
    elif re.fullmatch(f"(?:{part})+", cleaned, re.ASCII):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, cleaned))
    if not 0 < seconds < _LARGEST:
        raise UsageError(f"{text!r} is not a length of time: write it like 90s, 5m or 1h30m")
    return seconds


def parse_count(text: str) -> int:
    match = re.fullmatch(_NUMBER + r"(e\d{1,2})?([km]?)", text.strip().lower().replace("_", ""), re.ASCII)
    count = float(match[1] + (match[2] or "")) * 1000 ** " km".index(match[3] or " ") if match else 0
    if not 1 <= count < _LARGEST or abs(count - round(count)) > _WHOLE_TOLERANCE:
        raise UsageError(f"{text!r} is not a number of steps: write it like 5000, 50k or 1e6")
    return round(count)


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while abs(value) >= _ROUNDS_TO_THOUSAND and power < len(units) - 1:
        value, power = value / 1000, power + 1
    digits = f"{value:.1f}".removesuffix(".0") if abs(value) < _ROUNDS_TO_TEN else f"{value:.0f}"
    return digits + units[power]


def size(value: float) -> str:
    return _scaled(value, (" B", " kB", " MB", " GB", " TB", " PB"))


def binary(value: int) -> str:
    """A whole number of mebibytes as Slurm and Docker write it, such as 36G or 768M."""
    return f"{value // 2**30}G" if value % 2**30 == 0 else f"{value // 2**20}M"


def limit(value: int, source: str | None) -> str:
    """A limit in the units in which it was given: 64G stays that, where a size would be 69 GB."""
    if source not in _GIVEN_LIMITS or value % 2**20 or not value % MEGABYTE:
        return size(value)
    is_in_quarters = value > 2**30 and value % 2**28 == 0 and value % (100 * 2**20) != 0  # as 1.5G is, and not 64000M
    return f"{value / 2**30:g}G" if is_in_quarters else binary(value)


def count(value: float) -> str:
    return f"{value:,.0f}" if value < _SHORTENED_COUNT else _scaled(value, ("", "k", "M", "B"))


def duration(seconds: float) -> str:
    if seconds < _SECONDS_BELOW:
        return f"{seconds:.1f} s" if seconds < _DECIMALS_BELOW else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= _HOURS_BELOW:
        return f"{hours / 24:,.0f} days"
    return " ".join(part for part in (hours and f"{hours} h", minutes and f"{minutes} min") if part)
