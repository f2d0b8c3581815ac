"""The census against a slow reference on seeded random heaps, and against known answers."""

import pytest
from paths import SUPPORT


@pytest.mark.parametrize("seeds", [3, pytest.param(110, marks=pytest.mark.slow)])
def test_the_census_sizes_random_heaps_and_garbage_as_python_does(project, seeds):
    done = project.python(SUPPORT / "census_reference.py", str(seeds))
    assert done.stdout == f"{4 * seeds}\n", done.stderr


def test_the_walks_short_cuts_give_exact_counts_and_sizes(project):
    done = project.python(SUPPORT / "census_shortcuts.py")
    assert len(done.stdout.split()) == 8, done.stderr
