"""The driver's side: a courier on each node that Ray has or gains, and a copy of each node's record."""

import sqlite3
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from caulk.faults import described
from caulk.record.mirror import Mirror
from caulk.workflows.cluster.courier import Courier
from caulk.workflows.cluster.spool import COURIER_VARIABLE

_GAP = 1.0  # seconds between deliveries, in a young run; in the end five times that
_LAST_WAIT = 12.0
_MOST_FAILURES = 5  # in a row


@dataclass
class _Node:
    name: str
    courier: Any
    mirror: Mirror | None = None
    awaited: Any = None
    received: int = 0
    said: int = 0
    failures: int = 0
    is_done: bool = False


class Collector:
    """Copies the nodes' records into the run's folder.

    Only its own thread touches the copies, and it never waits on Ray for long.
    """

    def __init__(self, out: Path, script: bytes, say: Callable[[str], None], problem: Callable[[str], None]) -> None:
        self._out, self._script, self._say, self._problem = out, script, say, problem
        self._nodes: dict[str, _Node] = {}
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._collect, name="caulk", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Fetches the last rows. Call it while Ray is still there."""
        self._ending.set()
        self._thread.join(3 * _LAST_WAIT)

    def _collect(self) -> None:
        began = time.monotonic()
        try:
            while not self._ending.wait(min(max(_GAP, (time.monotonic() - began) / 120), 5 * _GAP)):
                self._look_for_nodes()
                self._ask(is_last=False)
                self._receive(_GAP / 2)
            self._receive(_GAP)
            for node in self._nodes.values():
                node.awaited = None
            self._ask(is_last=True)
            self._receive(_LAST_WAIT)
        except Exception as error:
            self._problem(f"The records of Ray's nodes stop early ({described(error)}).")
        finally:
            for node in self._nodes.values():
                self._close(node, "lost" if node.awaited or node.failures else "exited")

    def _look_for_nodes(self) -> None:
        for found in ray.nodes():
            known = self._nodes.get(found["NodeID"])
            if known and not found["Alive"]:
                self._close(known, "lost")
            elif not known and found["Alive"]:
                courier = ray.remote(Courier).options(
                    num_cpus=0,
                    max_restarts=-1,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(found["NodeID"], soft=False),
                    runtime_env={"env_vars": {COURIER_VARIABLE: "1"}},
                )
                name = f"{found['NodeManagerHostname']} (node {found['NodeID'][:8]})"
                self._nodes[found["NodeID"]] = _Node(name, courier.remote(self._script))

    def _ask(self, is_last: bool) -> None:
        for node in self._nodes.values():
            if not node.is_done and node.awaited is None:
                node.awaited = node.courier.fetch.remote(node.received, is_last)

    def _receive(self, seconds: float) -> None:
        awaited = {node.awaited: node for node in self._nodes.values() if node.awaited and not node.is_done}
        for answer in ray.wait(list(awaited), num_returns=len(awaited), timeout=seconds)[0] if awaited else ():
            node = awaited[answer]
            node.awaited = None
            try:
                self._take(node, ray.get(answer, timeout=_LAST_WAIT))
                node.failures = 0
            except (ray.exceptions.RayError, OSError, sqlite3.Error) as error:
                node.failures, node.received = node.failures + 1, -1
                if not node.mirror and node.failures == 1:
                    reason = (str(error).strip().splitlines() or ["no message"])[-1][:200]
                    self._problem(f"Nothing came from {node.name} ({reason}). It needs caulk in its workers' Python.")
                if not node.mirror and node.failures >= _MOST_FAILURES:
                    self._close(node, "lost")

    def _take(self, node: _Node, delivery: Any) -> None:
        if isinstance(delivery, str):
            if Path(delivery).parent != self._out:
                self._problem(f"{node.name} was itself started under `caulk run`, and its workers are in that record.")
            return self._close(node, "exited")
        node.mirror = node.mirror or Mirror(self._out / Path(delivery.file).name)
        node.mirror.apply(delivery.changes, delivery.is_everything)
        node.received = delivery.number
        if news := delivery.said[node.said :].rpartition("\n")[0]:
            node.said += len(news) + 1
            self._say(news)

    def _close(self, node: _Node, ended: str) -> None:
        if not node.is_done:
            node.is_done, node.courier, node.awaited = True, None, None
            if node.mirror:
                node.mirror.close(ended)
