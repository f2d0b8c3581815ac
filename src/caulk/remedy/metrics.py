"""caulk.metrics."""

import json
import sys
import zlib

from caulk.remedy import gauges, probe_link

_MEGABYTE = 1e6

_posted: dict[str, float] = {}


def metrics() -> dict[str, float]:
    """This process's memory now, in MB, for any logger: the host's, and what is in use and pooled on each GPU.

    Under `caulk run` or a monitor it also has the whole run's memory and its latest ledger, from the second call on.
    It takes microseconds, and starts no framework.
    """
    sizes = {"host": gauges.resident()}
    pools = [
        (index, stats["allocated_bytes"]["all"]["current"], stats["reserved_bytes"]["all"]["current"])
        for index, stats in gauges.torch_pools().items()
    ]
    backend = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {}).get("cuda")
    for device in backend.local_devices() if backend else ():
        if stats := device.memory_stats():
            pools.append((device.local_hardware_id, stats["bytes_in_use"], stats.get("pool_bytes") or 0))
    for index, in_use, pool in pools:
        for name, size in ((f"cuda:{index}", in_use), (f"cuda:{index}_pool", pool)):
            sizes[name] = sizes.get(name, 0) + size
    return {f"memory/{name}_mb": size / _MEGABYTE for name, size in sizes.items()} | _ledger()


def _ledger() -> dict[str, float]:
    global _posted
    if not (probe := probe_link.probe()):
        return {}
    text = probe.ledger()
    if text[8:] and text[:8] == b"%08x" % zlib.crc32(text[8:]):
        _posted = json.loads(text[8:])
    return _posted if text else {}
