"""Whether a patched program prints the same."""

import pytest

from caulk.workflows.patch.outputs import DIFFERENT, NOTHING, SAME, UNSEEDED, compare

RESULTS = "".join(f"step={step} return={step / 7:.3f}\n" for step in range(20))


def never():
    pytest.fail("the program was run a third time")


def test_clocks_and_speeds_do_not_count():
    before, after = (f"{RESULTS}| fps | {n} |\nSPS: {n}\n12:00:{n} done in {n}.5 s\n" for n in (10, 47))
    assert compare(before, after, False, never).outcome == SAME


def test_a_changed_result_is_shown():
    after = RESULTS.replace("0.429", "0.430")
    assert compare(RESULTS, after, False, lambda: RESULTS) == (
        DIFFERENT,
        4,
        "step=3 return=0.429",
        "step=3 return=0.430",
    )


def test_a_missing_line_is_a_difference_unless_the_runs_were_interrupted():
    shorter = "".join(RESULTS.splitlines(keepends=True)[:12])
    assert compare(RESULTS, shorter, False, lambda: RESULTS).outcome == DIFFERENT
    assert compare(RESULTS, shorter + "ste", True, never).outcome == SAME


def test_a_name_that_differs_in_every_run_does_not_count():
    before, after, again = (f"logging to run_{n}\n{RESULTS}" for n in range(3))
    assert compare(before, after, False, lambda: again).outcome == SAME


def test_results_that_differ_without_the_patch_are_not_blamed_on_it():
    before, after, again = (RESULTS.replace("return=", f"return={n}") for n in range(3))
    assert compare(before, after, False, lambda: again).outcome == UNSEEDED


def test_silence_is_not_called_the_same():
    assert compare("", "", False, never).outcome == NOTHING
