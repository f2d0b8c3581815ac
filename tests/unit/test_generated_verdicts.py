"""The verdicts on generated runs meet their targets, and the generator makes sound records."""

import itertools

import pytest
from generated_runs import record_of
from scenario_scripts import Script
from scenarios import DEQUE, DICT, LIST, MB, NATIVE, ROLLOUT, Filling, Leak, Sawtooth, Scenario, scenario_of
from verdict_scores import (
    GROWING,
    HEALTHY,
    LEAKING,
    LENGTHS,
    SOUND,
    Score,
    missed_targets,
    score,
    worse_with_more_data,
)

from caulk.record import downsample, schema
from caulk.record.census import UNHELD_NATIVE, Node


def test_verdicts_meet_their_targets():
    assert not missed_targets([score(seed) for seed in range(200)])


def test_more_data_makes_no_share_worse():
    by_length = [[score(seed, times) for seed in range(30)] for times in LENGTHS]
    assert not [text for pair in itertools.pairwise(by_length) for text in worse_with_more_data(*pair)]


def test_one_wrong_call_too_many_misses_a_target():
    right = [Score(seed, SOUND, HEALTHY, False, False, ()) for seed in range(199)]
    alarm, miss = Score(200, SOUND, GROWING, False, False, ()), Score(201, LEAKING, HEALTHY, False, False, ())
    assert not missed_targets([*right, alarm])
    assert len(missed_targets([*right, alarm, alarm, miss])) == 2
    assert worse_with_more_data(right, [*right, alarm]) and not worse_with_more_data([*right, alarm], right)


def test_a_seed_always_gives_the_same_record():
    assert record_of(scenario_of(7)) == record_of(scenario_of(7)) != record_of(scenario_of(8))


def test_records_are_sound_and_scripts_compile():
    for scenario in map(scenario_of, range(60)):
        record = record_of(scenario)
        assert schema.flaw_of(record) is None, scenario
        for census in record.censuses[1]:
            schema.require(Node, *census.nodes)
            assert sum(node.bytes for node in census.nodes) + census.malloc_free < census.resident, scenario
        compile(Script(scenario).text, "train.py", "exec")


def test_a_long_record_is_thinned():
    record = record_of(Scenario(0, trial_steps=3_000_000, steps_a_second=100))
    assert schema.flaw_of(record) is None
    assert len(record.censuses[1]) == downsample.MOST_CENSUSES
    assert 0.9 * downsample.MOST_READINGS < len(record.readings) <= downsample.MOST_READINGS


@pytest.mark.parametrize("trials", [1, 3])
def test_a_longer_run_begins_as_the_shorter_one(trials):
    scenario = Scenario(
        0, 2000, 200, trials, leak=Leak(LIST, 50_000, onset=900), sawtooth=Sawtooth(90_000, 300, 1, 0.5)
    )
    shorter, longer = record_of(scenario).readings[:-1], record_of(scenario.longer(2)).readings
    assert longer[: len(shorter)] == shorter
    assert longer[-1].steps == 2 * scenario.steps


@pytest.mark.parametrize("where", [LIST, DICT, ROLLOUT, NATIVE])
def test_memory_grows_by_what_leaked(where):
    scenario = Scenario(0, 4000, 200, leak=Leak(where, 100_000, onset=1000), sawtooth=Sawtooth(10_000, 100))
    record = record_of(scenario)
    assert scenario.leaked_bytes == 300 * MB
    assert record.readings[-2].bytes - scenario.base_bytes == pytest.approx(300 * MB, rel=0.02)
    last = record.censuses[1][-1]
    unheld = sum(blocks.bytes for blocks in last.blocks if blocks.role == UNHELD_NATIVE and blocks.stack in last.stacks)
    held = sum(node.bytes for node in last.nodes if not node.library)
    assert (unheld if where == NATIVE else held) == pytest.approx((last.steps - 1000) * 100_000, rel=0.05)


def test_a_late_leak_brings_a_burst_of_censuses():
    def late_censuses(leak):
        return sum(census.steps > 17_000 for census in record_of(Scenario(0, 20_000, 200, leak=leak)).censuses[1])

    assert late_censuses(None) <= 2 and late_censuses(Leak(LIST, 100_000, onset=17_000)) >= 6


def test_each_trial_has_a_new_env_and_frees_its_buffer():
    record = record_of(Scenario(0, 2000, 200, trials=3, filling=Filling(DEQUE, 100_000, 1000)))
    assert {census.envs_since for census in record.censuses[1]} == {0, 2000, 4000}
    falls = [
        before for before, after in itertools.pairwise(record.readings[:-1]) if before.bytes > after.bytes + 50 * MB
    ]
    assert len(falls) == 2
