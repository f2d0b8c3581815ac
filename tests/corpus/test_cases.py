"""The scripts in cases/ get their known answers, and each one's fix makes a twin that is silent."""

import pytest
from known_answers import TRUTHS, case, check_known_answer


@pytest.mark.slow_when_live
@pytest.mark.parametrize("name", [case(name) for name in sorted(TRUTHS)])
def test_case(project, name):
    check_known_answer(project, name, with_twin=True)
