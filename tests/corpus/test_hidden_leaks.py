"""Leaks that a plain fit misses: under a sawtooth, late in the run, in one trial, or after a late compile."""

import pytest

HEADER = "import collections, time\nimport gymnasium as gym\nimport numpy as np\nfrom pace import paced\n"


def sawtooth(round_end, rest="", seconds=8):
    return f"""{HEADER}rollout, kept, rounds = [], 0, np.random.default_rng(0)
for step in paced(4000, {seconds}):
    rollout.append(np.ones(12_500))
    if {round_end}:
        {rest}
        del rollout[kept:]
"""


@pytest.mark.parametrize("round_end", ["step % 400 == 399", "step % 1000 == 999", "rounds.random() < 0.004"])
def test_leak_under_a_sawtooth_has_its_rate(project, round_end):
    leak = project.only_leak(sawtooth(round_end, "kept += (len(rollout) - kept) // 8"))
    assert (leak["holder"], leak["site"]["line"]) == ("rollout[*]", 7)
    assert leak["bytes_per_step"] == pytest.approx(12_500, rel=0.35)


@pytest.mark.parametrize("round_end", ["step % 400 == 399", "step % 1300 == 1299", "rounds.random() < 0.004"])
def test_sawtooth_on_a_level_floor_is_steady(project, round_end):
    assert project.judge(sawtooth(round_end))["verdict"] == "steady"


def test_rounds_that_get_longer_are_no_leak(project):
    report = project.judge(f"""{HEADER}frames, length = [], 20
for step in paced(6000, 7):
    frames.append(np.ones(2500))
    if len(frames) >= length:
        frames, length = [], length + 6
""")
    assert report["verdict"] == "steady"


@pytest.mark.parametrize("statement", ["kept.append(np.ones(20_000))", "ctypes.memset(malloc(160_000), 1, 160_000)"])
def test_leak_in_the_last_fifth_has_its_own_rate_and_its_onset(project, statement):
    leak = project.only_leak(f"""{HEADER}import ctypes
kept, malloc = [], ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p
for step in paced(4000, 14):
    if step > 3300:
        {statement}
""")
    assert leak["site"]["line"] == 10 and leak["bytes_per_step"] == pytest.approx(160_000, rel=0.15)
    assert leak["since_step"] == pytest.approx(3300, abs=100)
    trends = [phase["trend"] for phase in project.report()["phases"] if phase["name"] == "stepping"]
    assert trends == ["flat", "rising"]


def test_two_large_jumps_in_one_list_are_inconclusive_and_name_it(project):
    report = project.judge(f"""{HEADER}snapshots = []
for step in paced(2000, 6):
    if step in (900, 1700):
        snapshots.append(np.ones(5_000_000))
""")
    assert report["verdict"] == "inconclusive" and "snapshots[*], allocated at train.py:8" in report["reason"]


def test_variables_that_are_each_set_once_are_steady(project):
    report = project.judge(f"""{HEADER}for step in paced(2000, 7):
    if step == 600: target = np.ones(4_000_000)
    if step == 1000: best = np.ones(4_000_000)
    if step == 1500: average = np.ones(4_000_000)
""")
    assert report["verdict"] == "steady"


def sweep(setup, statement):
    return f"""{HEADER}def trial(number):
    env, kept = gym.make("CartPole-v1"), {setup}
    env.reset(seed=0)
    for step in range(8000):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
        {statement}
        if step % 20 == 0:
            time.sleep(0.008)
for number in range(3):
    trial(number)
"""


@pytest.mark.parametrize("bad", [0, 1])
def test_leak_in_one_trial_of_a_sweep_is_found(project, bad):
    leak = project.only_leak(sweep("[]", f"kept += [np.ones(2000)] if number == {bad} else []"))
    assert (leak["holder"], leak["trial"]) == ("trial() local kept[*]", {"number": bad + 1, "of": 3})
    assert leak["bytes_per_step"] == pytest.approx(16_000, rel=0.1)
    report = project.report()
    assert [phase["name"] for phase in report["phases"]][-3:] == ["trial 1", "trial 2", "trial 3"]
    assert report["forecast"]["seconds_left"] is None and f"in trial {bad + 1} of 3" in project.done.stderr


def test_sweep_whose_trials_each_fill_a_buffer_is_healthy(project):
    report = project.judge(sweep("collections.deque(maxlen=20_000)", "kept.append(np.ones(2000))"))
    assert report["verdict"] in ("steady", "bounded")


def test_growth_in_one_stretch_of_a_run_is_inconclusive_and_named(project):
    report = project.judge(f"""{HEADER}traces = []
for step in paced(4000, 9):
    if 1000 < step < 2000:
        traces.append(np.ones(12_000))
""")
    assert (report["verdict"], report["seconds_needed"]) == ("inconclusive", None) and "traces[*]" in report["reason"]


def test_one_long_rise_that_is_given_back_is_inconclusive(project):
    report = project.judge(f"""{HEADER}frames = []
for step in paced(4000, 9):
    if 1200 < step < 2800:
        frames.append(np.ones(8000))
    elif frames:
        frames.clear()
""")
    assert report["verdict"] == "inconclusive" and "frames, allocated at train.py:8" in report["reason"]


LATE_COMPILE = f"""{HEADER}import jax, jax.numpy as jnp
def loss(weights, x):
    for layer in range(40):
        x = jnp.tanh(x @ weights * (layer + 0.5))
    return x.sum()
update = jax.jit(lambda weights, x: weights - 1e-9 * jax.grad(loss)(weights, x))
weights, x, kept = jnp.zeros((192, 192)), jnp.ones((1, 192)), []
for step in paced(3000, 3):
    pass
for step in paced(1000, 5):
    if step % 10 == 0:
        weights = update(weights, x)
"""


@pytest.mark.frameworks
@pytest.mark.slow_when_live
def test_first_compile_is_set_up_whenever_it_comes(project):
    report = project.judge(LATE_COMPILE)
    assert report["verdict"] == "steady" and report["ledger"]["parts"]["set-up"] > 10e6
    leak = project.only_leak(LATE_COMPILE + "        kept.append(weights)\n")
    assert leak["holder"] == "kept[*]" and leak["bytes"] == pytest.approx(100 * 4 * 192**2, rel=0.25)


@pytest.mark.parametrize("in_step, in_training, rate", [("pass", "keep()", 40_000), ("keep()", "pass", 40_000)])
def test_evaluation_steps_count_in_a_rate_only_if_they_leak(project, in_step, in_training, rate):
    leak = project.only_leak(f"""{HEADER}kept, env, test_env = [], gym.make("Pendulum-v1"), gym.make("Pendulum-v1")
def keep():
    kept.append(np.ones(5000))
def play(env):
    env.step(env.action_space.sample())
    time.sleep(0.0007)
    {in_step}
def evaluate():
    test_env.reset()
    for _ in range(150):
        play(test_env)
env.reset()
for step in range(2000):
    play(env)
    {in_training}
    if step % 100 == 99:
        evaluate()
""")
    assert leak["bytes_per_step"] == pytest.approx(rate, rel=0.15)
    [evaluation] = [phase for phase in project.report()["phases"] if phase["name"] == "evaluation"]
    assert evaluation["steps"] == pytest.approx(3000, rel=0.25)
