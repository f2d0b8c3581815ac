"""The memory outside the judged processes."""

from collections.abc import Collection

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.component import OtherProcesses
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.trends import readings
from caulk.diagnosis.trends.fit import Trend
from caulk.diagnosis.verdict import FLAT
from caulk.record.run import Record


def concurrent(host_data: list[ProcessData]) -> list[ProcessData]:
    """The processes that were judged for most of the longest window. An idle worker counts among the others."""
    longest = max((data.window for data in host_data), key=lambda window: window.seconds)
    # A driver that takes no steps is judged from before its workers have started.
    stepping = [
        data.window
        for data in host_data
        if data.window.axis != "time" and data.window.seconds >= thresholds.MIN_STEPPING_SHARE * longest.seconds
    ]
    longest = max(stepping, key=lambda window: window.seconds, default=longest)

    def overlap(data: ProcessData) -> float:
        judged = data.window.judged
        return min(judged[-1].time, longest.judged[-1].time) - max(judged[0].time, longest.judged[0].time)

    return [data for data in host_data if overlap(data) >= thresholds.MIN_OVERLAP_SHARE * longest.seconds]


def measure_others(record: Record, host_data: list[ProcessData], bounded: Collection[int] = ()) -> OtherProcesses:
    """All but the judged processes, while every one of those was being judged. Its trend leaves out `bounded`."""
    if not host_data:
        return OtherProcesses((), Trend(FLAT), ())
    host_data = concurrent(host_data)
    start = max(data.window.judged[0].time for data in host_data)
    end = min(data.window.judged[-1].time for data in host_data)
    numbers = [str(data.process.number) for data in host_data]
    during = [reading for reading in record.readings if start <= reading.time <= end]
    times = [reading.time for reading in during]
    sizes = [reading.bytes - sum(reading.by_process.get(number, 0) for number in numbers) for reading in during]
    # Each resting worker was flat, though a hundred of them may add up to a rise.
    resting = [str(process.number) for process in record.processes if process.rests or process.number in bounded]
    rest = [
        size - sum(one.by_process.get(number, 0) for number in resting) for size, one in zip(sizes, during, strict=True)
    ]
    return OtherProcesses(sizes, readings.trend_of(times, rest), times)
