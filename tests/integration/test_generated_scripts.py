"""Scenarios run as real programs get the verdict of their truth, and records like the generated ones."""

import pytest
from generated_runs import record_of
from scenario_scripts import Script
from scenarios import (
    ARRAY,
    DEQUE,
    DICT,
    LIST,
    MB,
    NATIVE,
    ROLLOUT,
    Filling,
    Jump,
    Leak,
    Sawtooth,
    Scenario,
    Temporaries,
    WarmUp,
)
from verdict_scores import GROWING, HEALTHY, call_of, findings_of_leak

from caulk.diagnosis.diagnose import diagnose
from caulk.record import store

pytestmark = pytest.mark.slow

READINGS_TOLERANCE = 0.2  # of their number
CENSUSES_RATIO = 1.6  # between their numbers, which depend on what a census costs on the machine
FLOOR_TOLERANCE, FLOOR_BYTES = 0.1, 12 * MB  # of the floor's growth, whichever is more

ITEM = 40_000  # bytes; just under a whole number of pages
TEETH = Sawtooth(3 * ITEM, round_steps=300)
RAGGED_TEETH = Sawtooth(3 * ITEM, round_steps=200, spread=0.6)


def single(**ingredients):
    return Scenario(0, trial_steps=2400, steps_a_second=200, **ingredients)


def sweep(**ingredients):
    return Scenario(0, trial_steps=1000, steps_a_second=200, trials=3, **ingredients)


SCENARIOS = {
    "temporaries": single(temporaries=Temporaries(60 * MB, 0.3)),
    "warm-up and jumps": single(warm_up=WarmUp(60 * MB, 100), jumps=(Jump(900, 50 * MB), Jump(2000, 80 * MB, True))),
    "deque that becomes full": single(filling=Filling(DEQUE, 2 * ITEM, 1400)),
    "array that is still filling": single(filling=Filling(ARRAY, 2 * ITEM, 6000)),
    "sawtooth": single(sawtooth=TEETH),
    "ragged sawtooth that malloc keeps": single(sawtooth=RAGGED_TEETH, kept_share=1.0),
    "sweep that fills": sweep(filling=Filling(DEQUE, 3 * ITEM, 800)),
    "leak with temporaries": single(leak=Leak(LIST, ITEM), temporaries=Temporaries(60 * MB, 0.3, span_steps=True)),
    "leak in chunks": single(leak=Leak(DICT, MB, every=20, is_global=True), warm_up=WarmUp(30 * MB, 100, True)),
    "native leak under filling": single(leak=Leak(NATIVE, ITEM), filling=Filling(DEQUE, 2 * ITEM, 5000)),
    # The small items that stay split the holes of the large ones, so malloc cannot reuse them all.
    "leak under a sawtooth": single(leak=Leak(LIST, ITEM), sawtooth=RAGGED_TEETH, kept_share=1.0, slack_share=0.15),
    "leak in the rollout": single(leak=Leak(ROLLOUT, ITEM), sawtooth=TEETH),
    "late leak": single(leak=Leak(LIST, 10 * ITEM, onset=1950)),
    "late native leak after a jump": single(leak=Leak(NATIVE, 4 * ITEM, onset=1500), jumps=(Jump(1200, 70 * MB),)),
    "sweep with one leaking trial": sweep(leak=Leak(LIST, 5 * ITEM, trial=1), filling=Filling(DEQUE, ITEM, 500)),
    "sweep whose trials all leak": sweep(leak=Leak(DICT, 2 * ITEM, is_global=True)),
}


def floor_growth(record, scenario):
    """For each quarter of the steps, its least memory above that at the first census."""
    quarters = [[] for _ in range(4)]
    for reading in record.readings:
        if 0 < reading.steps < scenario.steps:
            quarters[4 * reading.steps // scenario.steps].append(reading.bytes)
    return [min(sizes) - record.censuses[1][0].resident for sizes in quarters]


def stepping(rows, scenario):
    return sum(0 < row.steps < scenario.steps for row in rows)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_real_run_is_like_the_generated_one_and_gets_the_right_verdict(project, name):
    scenario = SCENARIOS[name]
    done = project.caulk("run", "--out", "out", project.write(Script(scenario).text))
    assert done.returncode == 0, done.stderr
    real, generated = store.read(*store.find_all(project.folder / "out")), record_of(scenario)

    readings = stepping(generated.readings, scenario)
    assert stepping(real.readings, scenario) == pytest.approx(readings, rel=READINGS_TOLERANCE)
    assert 1 / CENSUSES_RATIO <= len(real.censuses[1]) / len(generated.censuses[1]) <= CENSUSES_RATIO
    floors = floor_growth(generated, scenario)
    assert floor_growth(real, scenario) == pytest.approx(floors, rel=FLOOR_TOLERANCE, abs=FLOOR_BYTES)

    verdict = diagnose(real)
    assert call_of(verdict) == (GROWING if scenario.leak else HEALTHY), done.stderr
    assert not scenario.leak or findings_of_leak(scenario, verdict), done.stderr
