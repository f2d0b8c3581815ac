"""How long the envs have gone without ending an episode."""

from typing import NamedTuple

from caulk import units
from caulk.diagnosis import thresholds
from caulk.record.run import Record


class OpenEpisode(NamedTuple):
    steps: int  # of all envs together, since an episode last ended
    usual_steps: float | None  # between two ends before that; None if none has ended

    @property
    def is_unusual(self) -> bool:
        if self.usual_steps is None:
            return self.steps >= thresholds.LONGEST_USUAL_EPISODE_STEPS
        return self.steps >= thresholds.UNUSUAL_EPISODE_RATIO * self.usual_steps

    @property
    def sentence(self) -> str:
        if self.usual_steps is None:
            return f"No episode has ended in {units.count(self.steps)} steps."
        usual = units.count(self.usual_steps)
        return f"No episode has ended for {units.count(self.steps)} steps, though one used to end every {usual}."


def open_episode(record: Record, until: float) -> OpenEpisode:
    last = record.reading_at(until)
    ended_at = next(reading.steps for reading in record.readings if reading.episodes >= last.episodes)
    if not last.episodes:
        return OpenEpisode(last.steps, None)
    return OpenEpisode(last.steps - ended_at, ended_at / last.episodes)
