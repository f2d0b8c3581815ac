"""Scores the verdicts on generated runs against the truth of their scenarios."""

from dataclasses import dataclass

from generated_runs import record_of
from scenario_scripts import Script
from scenarios import MB, scenario_of

from caulk.diagnosis.diagnose import diagnose
from caulk.diagnosis.verdict import LEAK

LARGE_LEAK = 32 * MB
LEAKING, SMALL, SOUND = "leaking", "small", "sound"  # truths; a small leak may be called anything
GROWING, INCONCLUSIVE, HEALTHY = "growing", "inconclusive", "healthy"  # calls
LENGTHS = (1, 2, 4)

# For each sort of wrong call: the truth, the call, and the largest share of such runs that may get it.
TARGETS = {
    "leaks called healthy": (LEAKING, HEALTHY, 0),
    "leaks called inconclusive": (LEAKING, INCONCLUSIVE, 1 / 20),
    "healthy runs called growing": (SOUND, GROWING, 1 / 200),
    "healthy runs called inconclusive": (SOUND, INCONCLUSIVE, 1 / 20),
}


@dataclass(frozen=True)
class Score:
    seed: int
    truth: str
    call: str
    has_holder: bool  # a leak finding names the variable, or the line if there is none
    has_rate: bool  # and its rate is within a factor of two
    ingredients: tuple[str, ...]


def truth_of(scenario):
    return LEAKING if scenario.leaked_bytes >= LARGE_LEAK else SMALL if scenario.leak else SOUND


def call_of(verdict):
    return HEALTHY if verdict.verdict in ("steady", "bounded") else verdict.verdict


def score(seed, times=1):
    """Diagnoses one seed's scenario, run so many times as long.

    The truth and the ingredients are those at its own length, so that shares at all lengths are of the same runs.
    """
    scenario = scenario_of(seed)
    verdict = diagnose(record_of(scenario.longer(times)))
    named = findings_of_leak(scenario, verdict)
    has_rate = any(
        0.5 <= _rate(scenario, found) * scenario.leak.every / scenario.leak.item_bytes <= 2 for found in named
    )
    return Score(seed, truth_of(scenario), call_of(verdict), bool(named), has_rate, tuple(scenario.ingredients()))


def findings_of_leak(scenario, verdict):
    """The leak findings that name the scenario's own."""
    if not scenario.leak:
        return []
    leaks = [finding for finding in verdict.findings if finding.severity == LEAK]
    if variable := scenario.leak.variable:
        return [finding for finding in leaks if variable in (finding.holder or "")]
    line = Script(scenario).line_of["leak"]
    return [finding for finding in leaks if finding.site and finding.site.line == line]


def _rate(scenario, finding):
    return finding.bytes_per_step or finding.bytes_per_second / scenario.steps_a_second


def seeds_with(scores, truth, call):
    return [score.seed for score in scores if (score.truth, score.call) == (truth, call)]


def missed_targets(scores):
    """A sentence for each target that the scores miss."""
    missed = []
    for name, (truth, call, share) in TARGETS.items():
        wrong, runs = seeds_with(scores, truth, call), sum(score.truth == truth for score in scores)
        if len(wrong) > share * runs:
            missed.append(f"{name}: {len(wrong)} of {runs}, over {share:.1%}; seeds {wrong[:10]}")
    return missed


def worse_with_more_data(shorter, longer):
    """A sentence for each sort of wrong call that the same seeds get more often when they run longer."""
    worse = []
    for name, (truth, call, _) in TARGETS.items():
        before, after = seeds_with(shorter, truth, call), seeds_with(longer, truth, call)
        if len(after) > len(before):
            new = sorted(set(after) - set(before))
            worse.append(f"{name}: {len(before)} became {len(after)} with more data; seeds {new[:10]}")
    return worse
