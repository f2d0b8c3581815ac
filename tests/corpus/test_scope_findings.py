"""What `caulk run` says of scopes."""

import pytest

HEADER = "import caulk, numpy as np\nfrom pace import paced\n"


def test_long_lived_scope_that_is_handed_more_at_every_step(project):
    leak = project.only_leak(f"""{HEADER}
with caulk.scope() as training:
    for step in paced():
        with caulk.scope() as each:
            each.keep(np.ones(2500))
""")
    assert (leak["kind"], leak["site"]["line"]) == ("retained", 4)
    assert leak["bytes_per_step"] == pytest.approx(20_000, rel=0.1)
    assert "train.py:7" in " ".join(leak["evidence"]) and "keep()" in leak["fix"]


@pytest.mark.parametrize("opening", ["caulk.scope()", "caulk.scope().__enter__()"])
def test_scopes_that_are_never_closed_pile_up(project, opening):
    leak = project.only_leak(f"""{HEADER}
with caulk.scope() as training:
    for step in paced():
        each = {opening}
        each.own(np.ones(2500))
""")
    assert (leak["kind"], leak["site"]["line"]) == ("handles", 6)
    assert leak["bytes_per_step"] == pytest.approx(20_000, rel=0.15)


def test_scope_for_each_episode_is_silent_and_one_left_open_is_a_note(project):
    report = project.judge(f"""{HEADER}
forgotten, steps = caulk.scope(), paced(2000)
with caulk.scope() as training:
    for episode in range(40):
        with caulk.scope() as each:
            for _, step in zip(range(50), steps):
                caulk.scope().own(each.own(np.ones(250)))
""")
    assert report["verdict"] == "steady"
    assert [(f["kind"], f["severity"], f["site"]["line"]) for f in report["findings"]] == [("handles", "note", 4)]


def test_scope_that_ctrl_c_leaves_open_is_no_note(project):
    source = f"{HEADER}\nscope = caulk.scope()\nlist(paced(9000, 90))\nscope.close()"
    assert project.judge(source, "--for", "2s")["findings"] == []
