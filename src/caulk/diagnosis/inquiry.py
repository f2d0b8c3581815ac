"""All that is known of a run, for the causes that look beyond one process's censuses."""

from caulk.diagnosis.case import Case
from caulk.diagnosis.pools import find_pools
from caulk.diagnosis.scene import Scene
from caulk.diagnosis.timeline import settled_at, timeline_of
from caulk.diagnosis.verdict import Finding
from caulk.diagnosis.window import FINAL_STALL_SHARE, Window, window_of
from caulk.record.census import ASIDES, Census
from caulk.record.run import Event, Process, Record

_LASTING_SHARE = 0.25  # of the longest-lived process: a briefer one takes its leaks with it


class Inquiry:
    def __init__(self, record: Record, stall_share: float = FINAL_STALL_SHARE) -> None:
        self.record, self.scene, self.timeline = record, Scene(record), timeline_of(record, stall_share)
        self.killed = sorted((process for process in record.processes if process.killed), key=lambda p: p.last_seen)
        probed = self.lasting([process for process in record.processes if process.python]) if record.samples else []
        probed += [process for process in self.killed[-1:] if process.python and process not in probed]
        start = settled_at(record)
        settled = (
            [c for c in record.censuses.get(process.number, []) if c.trigger != "time" or c.time >= start]
            for process in probed
        )
        windows = (window_of(process, censuses, stall_share) for process, censuses in zip(probed, settled, strict=True))
        self.cases = [Case(window, self.scene) for window in windows if window]
        self.pools = list(find_pools(self.scene, stall_share)) if record.samples else []
        self.all_cases = self.cases + [pool.case for pool in self.pools if pool.case and pool.process in probed]
        self.findings: list[Finding] = []  # besides the cases' claims
        self.doubts: list[str] = []
        self.explains_others: str | None = None  # the kind behind the growth outside the judged processes
        self.of_steps: Inquiry | None = None  # if this one is of the work that followed them

    @staticmethod
    def lasting(processes: list[Process]) -> list[Process]:
        longest = max((process.last_seen - process.began for process in processes), default=0)
        return [process for process in processes if process.last_seen - process.began >= _LASTING_SHARE * longest]

    def case_of(self, process: Process) -> Case | None:
        return next((case for case in self.cases if case.window.process is process), None)

    def events(self, kind: str) -> list[Event]:
        return [event for event in self.record.events if event.kind == kind and event.process in self.scene.processes]

    def censuses(self, process: Process, until: float = float("inf")) -> list[Census]:
        known = self.record.censuses.get(process.number, [])
        return [census for census in known if census.trigger not in ASIDES and census.time <= until]

    def snapshot(self, process: Process, census: Census) -> Case:
        """A case of one moment: it has holders and lines, and no trends."""
        return Case(Window(process, [census], 0, "time"), self.scene)
