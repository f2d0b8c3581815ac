"""caulk.metrics: memory figures for the program's own logger."""

import json
import zlib

from caulk.remedy import gauges, probe_link

_MEGABYTE = 1e6
_CHECKSUM_DIGITS = 8  # in hex, before the ledger's JSON

_posted: dict[str, float] = {}


def metrics() -> dict[str, float]:
    """This process's memory now, in MB, for any logger: the host's, and what is in use and pooled on each GPU.

    Under `caulk run` or a monitor it also has the whole run's memory and its latest ledger, from the second call on.
    It takes microseconds, and starts no framework.
    """
    sizes = {"host": gauges.resident()}
    for pool in gauges.torch_pools() + gauges.jax_pools():
        for name, size in ((f"cuda:{pool.device}", pool.in_use), (f"cuda:{pool.device}_pool", pool.size)):
            sizes[name] = sizes.get(name, 0) + size
    return {f"memory/{name}_mb": size / _MEGABYTE for name, size in sizes.items()} | _ledger()


def _ledger() -> dict[str, float]:
    global _posted
    if not (probe := probe_link.probe()):
        return {}
    text = probe.ledger()
    checksum, body = text[:_CHECKSUM_DIGITS], text[_CHECKSUM_DIGITS:]
    if body and checksum == b"%08x" % zlib.crc32(body):
        _posted = json.loads(body)
    return _posted if text else {}
