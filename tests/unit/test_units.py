"""Sizes, durations and counts, as people write them."""

import pytest

from caulk import units
from caulk.errors import UsageError


@pytest.mark.parametrize(
    "parse, text, value",
    [
        (units.parse_size, "16GB", 16 * 10**9),
        (units.parse_size, "1.5 gib", 3 * 2**29),
        (units.parse_size, "512M", 2**29),
        (units.parse_size, "2000000", 2 * 10**6),
        (units.parse_duration, "1h30m", 5400),
        (units.parse_duration, "2.5", 2.5),
        (units.parse_count, "1.1k", 1100),
        (units.parse_count, "1e6", 10**6),
    ],
)
def test_units_are_read(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("parse", [units.parse_size, units.parse_duration, units.parse_count])
@pytest.mark.parametrize("text", ["", "-5", "0", "nan", "inf", "1,5", "9" * 400, "٣"])
def test_nonsense_units_are_refused(parse, text):
    with pytest.raises(UsageError):
        parse(text)


@pytest.mark.parametrize(
    "typed, shown", [("64G", "64G"), ("1.5G", "1.5G"), ("512MiB", "512M"), ("64000M", "64000M"), ("16GB", "16 GB")]
)
def test_limit_keeps_its_units(typed, shown):
    assert units.limit(units.parse_size(typed), "--limit") == shown
    assert units.limit(units.parse_size(typed), "machine RAM").endswith("B")
