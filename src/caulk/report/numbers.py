"""A run's state as flat numbers, for TensorBoard and `caulk.metrics`."""

from caulk.diagnosis.compare import growth
from caulk.diagnosis.verdict import Ledger, Verdict
from caulk.record.run import Reading

_MEGABYTE = 1e6


def of_reading(reading: Reading) -> dict[str, float]:
    return {"memory/run_mb": reading.bytes / _MEGABYTE, "memory/headroom_mb": reading.headroom / _MEGABYTE}


def of_verdict(verdict: Verdict) -> dict[str, float]:
    """The leak rate, the time left and the ledger. What is not known is left out."""
    left = verdict.forecast.seconds_left
    numbers = {
        "memory/leak_bytes_per_step": growth(verdict, "bytes_per_step", leaks_only=True),
        "memory/hours_left": None if left is None else left / 3600,
        **_of_ledger(verdict.ledger, ""),
    }
    for device in verdict.devices:
        numbers |= _of_ledger(device.ledger, f"{device.memory}_")
    return {name: number for name, number in numbers.items() if number is not None}


def _of_ledger(ledger: Ledger, prefix: str) -> dict[str, float]:
    if ledger.growth_bytes is None or ledger.unexplained_bytes is None:
        return {}
    sizes = (("growth", ledger.growth_bytes), *ledger.parts, ("unexplained", ledger.unexplained_bytes))
    return {f"ledger/{prefix}{name.replace(' ', '_').lower()}_mb": size / _MEGABYTE for name, size in sizes}
