"""Runs that change what they do: set-up gives way to learning, or the env steps stop and other work goes on."""

import pytest

STEPS = """
import time
from pace import paced
kept, later = [], []
def learn(): pass
{setup}
for step in paced(1000, 2.5):
    kept.append(b"x" * (20_000 + step % 2))
    {in_steps}
end = time.monotonic() + 8
while time.monotonic() < end:
    scratch = [bytes(3000) for _ in range(200)]
    time.sleep(0.004)
    {afterwards}
"""
TORCH = "import torch; learn = torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step"


def script(setup="", in_steps="", afterwards=""):
    return STEPS.format(setup=setup, in_steps=in_steps, afterwards=afterwards)


def test_growth_that_may_be_a_dataset_is_named_but_not_called_a_leak(project):
    report = project.judge(script())
    assert report["verdict"] == "inconclusive"
    assert "retained, 20 kB a step at train.py:7, held by kept[*]" in report["reason"]
    fingerprint = report["reason"].partition("fingerprint ")[2][:12]
    assert fingerprint in project.caulk("report", "--redact").stdout
    project.write(f'[tool.caulk]\nignore = ["{fingerprint}"]', "pyproject.toml")
    assert project.report()["verdict"] == "steady"


@pytest.mark.slow_when_live
def test_leak_in_the_later_work_is_the_one_that_is_told(project):
    assert project.only_leak(script(afterwards="later.append(scratch[:10])"))["holder"].startswith("later")


@pytest.mark.frameworks
def test_leak_in_training_is_found_though_other_work_follows(project):
    leak = project.only_leak(script(TORCH, in_steps="learn()"))
    assert leak["holder"] == "kept[*]" and leak["bytes_per_step"] == pytest.approx(20_000, rel=0.1)


@pytest.mark.frameworks
@pytest.mark.slow_when_live
def test_dataset_for_the_training_that_follows_is_no_leak(project):
    assert project.judge(script(TORCH, afterwards="learn()"))["verdict"] == "steady"


@pytest.mark.frameworks
def test_what_the_first_updates_allocate_is_no_leak(project):
    report = project.judge(f"""{TORCH}
from pace import paced
state = []
for step in paced(1000, 4):
    if step in (300, 520, 750):
        state.append(b"x" * (700_000 + step))
    if step >= 750:  # long enough for a census or two
        learn()
""")
    assert (report["verdict"], report["reason"]) == ("inconclusive", "Learning had only just begun.")


@pytest.mark.frameworks
@pytest.mark.slow_when_live
def test_first_compiles_of_many_functions_are_no_leak(project):
    report = project.judge("""
        import time
        import jax.numpy as jnp
        names = "sin cos tan exp log sqrt tanh sinh cosh arctan cumsum cumprod sort flip square sign floor ceil expm1"
        names += " log1p sum mean std var prod max min argmax argmin argsort median diff cbrt rint arcsinh sinc"
        for name in names.split():
            for length in range(3, 8):
                getattr(jnp, name)(jnp.zeros(length))
                time.sleep(0.02)
    """)
    assert report["verdict"] == "inconclusive" and "compiled" in report["reason"], project.done.stderr
