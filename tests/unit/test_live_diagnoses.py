"""A running record is diagnosed only when the readings give a reason."""

from dataclasses import replace
from types import SimpleNamespace

from caulk.record.run import Reading
from caulk.workflows.live.warnings import LiveWarnings

MB, LIMIT, FIRST_STEP = 10**6, 20 * 10**9, 8
NO_LEAK = SimpleNamespace(verdict=SimpleNamespace(verdict="steady", findings=()), seconds=0.3)


def diagnosed_at(size_at, to_fill_at=lambda time: 0, limit=LIMIT, compiles_until=0, descriptors_at=lambda time: 3):
    """The seconds, of a run's first 120, at which it is diagnosed. No diagnosis finds anything."""
    times = []
    run = SimpleNamespace(bytes_still_to_fill=lambda: to_fill_at(time), is_compiling=lambda: time < compiles_until)
    warnings = LiveWarnings(run, print, "caulk report")
    for time in range(120):
        size, steps = size_at(time), max(time - FIRST_STEP, 0) * 1000
        reading = Reading(time, size, limit, "machine RAM", limit - size, steps, 0, 0, 0, {})
        reading = replace(reading, handles={"1": [descriptors_at(time), 1]})
        if warnings.wants_diagnosis(reading):
            times.append(time)
            warnings.on_start(reading)
            warnings.on_result(NO_LEAK)
    return times


def importing(time):
    return 100 * MB * min(time, 6)


def test_a_run_that_is_flat_after_its_imports_is_never_diagnosed():
    assert diagnosed_at(importing) == []


def test_a_set_up_that_is_about_to_run_out_is_diagnosed_at_once():
    assert diagnosed_at(importing, limit=2000 * MB)[0] <= 4


def test_first_compiles_are_waited_for():
    [only] = diagnosed_at(lambda time: importing(time) + 10 * MB * min(time, 50), compiles_until=50)
    assert 50 <= only <= 52


def test_slow_growth_is_diagnosed_early_and_then_seldom():
    first, second = diagnosed_at(lambda time: importing(time) + MB * time // 5)
    assert first <= 30 and second >= 3 * first


def test_much_new_growth_does_not_wait_unless_a_buffer_was_to_take_it():
    def size_at(time):
        return importing(time) + MB * time // 5 + 10 * MB * max(time - 35, 0)

    assert diagnosed_at(size_at)[1] < 55
    first, *others = diagnosed_at(size_at, lambda time: 2000 * MB - size_at(time))
    assert all(time > 2 * first for time in others)


def test_a_small_buffer_that_fills_is_no_reason_but_a_leak_beside_it_is():
    def filled(time):
        return MB * time // 20

    def to_fill_at(time):
        return 50 * MB - filled(time)

    assert diagnosed_at(lambda time: importing(time) + filled(time), to_fill_at) == []
    assert diagnosed_at(lambda time: importing(time) + 4 * filled(time), to_fill_at)[0] <= 30


def test_descriptors_are_a_reason_at_once_only_after_the_pool_has_started():
    assert diagnosed_at(importing, descriptors_at=lambda time: 50 * min(time, 7)) == []
    assert diagnosed_at(importing, descriptors_at=lambda time: 50 * time)[0] <= 15
