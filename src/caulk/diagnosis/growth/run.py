"""All that has been measured of a run."""

from collections.abc import Iterator
from functools import cached_property

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.cleanup_calls import CleanupCalls, find_cleanup_calls
from caulk.diagnosis.growth.finding_builder import FindingBuilder
from caulk.diagnosis.growth.gpu_pools import find_pools
from caulk.diagnosis.growth.other_processes import measure_others
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.recycled import recycled_workers
from caulk.diagnosis.policy import Policy
from caulk.diagnosis.trends.selection import census_window, reading_window, settled_at
from caulk.diagnosis.trends.trials import Trial, find_trials, folded, has_many_episodes
from caulk.diagnosis.trends.window import Window
from caulk.diagnosis.verdict import EVERY_TRIAL
from caulk.record.census import ONE_OFF_TRIGGERS, Census
from caulk.record.run import Event, Process, Record


class RunData:
    """A record, made ready for the causes: its window of readings, and a ProcessData for each process and GPU pool."""

    def __init__(self, record: Record, policy: Policy, stall_share: float = thresholds.FINAL_STALL_SHARE) -> None:
        self.record, self.policy, self.builder = record, policy, FindingBuilder(record)
        self.window = reading_window(record, stall_share)
        self.processes = self.builder.processes  # by number
        self.killed = sorted((process for process in record.processes if process.killed), key=lambda p: p.last_seen)
        probed = self.lasting([process for process in record.processes if process.python]) if record.readings else []
        self.pools = list(find_pools(self.builder, stall_share)) if record.readings else []
        on_gpu = {pool.process.number for pool in self.pools}  # no worker is replaced for what it has there
        self.recycled = [worker for worker in recycled_workers(record) if worker.process.number not in on_gpu]
        bounded = {worker.process.number for worker in self.recycled}
        probed = [process for process in probed if not process.rests and process.number not in bounded]
        probed += [process for process in self.killed[-1:] if process.python and process not in probed]
        start = settled_at(record)
        self.host_data: list[ProcessData] = []
        self.trial_data: list[ProcessData] = []
        for process in probed:
            settled = [c for c in record.censuses.get(process.number, []) if c.trigger != "time" or c.time >= start]
            if window := census_window(settled, stall_share):
                self.host_data.append(ProcessData(process, window, self.builder))
            if not policy.leak_test:
                self.trial_data += self._trials_of(process, find_trials(settled))
        self.all_data = self.host_data + [pool.data for pool in self.pools if pool.data and pool.process in probed]
        self.other_processes = measure_others(record, self.host_data, bounded)

    def _trials_of(self, process: Process, trials: list[Trial]) -> Iterator[ProcessData]:
        """The data of each trial that has censuses enough, or else of them all together."""
        groups = {number: trial.censuses for number, trial in enumerate(trials, 1) if has_many_episodes(trial)}
        windows = {number: census_window(censuses, stall_share=1) for number, censuses in groups.items()}
        if len(groups) >= thresholds.MIN_FOLDED_TRIALS and not any(windows.values()):
            windows = {EVERY_TRIAL: census_window(folded(trials), stall_share=1)}
        for number, window in windows.items():
            if window:
                yield ProcessData(process, window, self.builder, trial=(number, len(trials)))

    @staticmethod
    def lasting(processes: list[Process]) -> list[Process]:
        """Those of the processes that lived long enough for their leaks to matter."""
        longest = max((process.last_seen - process.began for process in processes), default=0)
        return [
            process
            for process in processes
            if process.last_seen - process.began >= thresholds.LASTING_PROCESS_SHARE * longest
        ]

    @cached_property
    def cleanup_calls(self) -> list[CleanupCalls]:
        return find_cleanup_calls(self.builder)

    @property
    def has_yet_to_learn(self) -> bool:
        """Whether the program has made an optimizer, and that has never stepped."""
        made = self.events("optimizer")
        is_counted = made and not any(event.facts.get("uncounted") for event in made)
        return bool(is_counted) and not any(process.updates for process in self.record.processes)

    def data_of(self, process: Process) -> ProcessData | None:
        return next((data for data in self.host_data if data.process is process), None)

    def events(self, kind: str) -> list[Event]:
        return [event for event in self.record.events if event.kind == kind and event.process in self.builder.processes]

    def censuses(self, process: Process, until: float = float("inf")) -> list[Census]:
        known = self.record.censuses.get(process.number, [])
        return [census for census in known if census.trigger not in ONE_OFF_TRIGGERS and census.time <= until]

    def data_in_each_memory(self, process: Process) -> list[ProcessData]:
        return [data for data in self.all_data if data.process is process]

    def snapshot(self, process: Process, census: Census) -> ProcessData:
        """The data of one census, which has holders and lines, and no trends."""
        return ProcessData(process, Window([census], 0, "time"), self.builder)
