"""Loops in the shapes that public RL programs have: a table of metrics, a cache of episodes, one compiled call."""

import pytest

METRICS = """
import numpy as np
from pace import paced

class Every:
    def __init__(self, period):
        self.period, self.last = period, 0
    def __call__(self, count):
        is_due = count - self.last >= self.period
        self.last = count if is_due else self.last
        return is_due

class Agent:
    def __init__(self):
        self.metrics, self.count, self.should_log = {{}}, 0, Every(10_000)
    def train(self):
        self.count += 1
        for name in "loss kl entropy value reward norm mean std low high".split() * (self.count > 600):
            self.metrics.setdefault(name, []).append(np.zeros(()))
        if self.should_log(self.count):
            for name, values in self.metrics.items():
                print(name, np.mean(values))
                {flush}

agent = Agent()
for step in paced(2000, 4):
    agent.train()
"""


def test_metrics_that_a_schedule_will_flush_are_no_leak(project):
    assert project.judge(METRICS.format(flush="self.metrics[name] = []"))["verdict"] == "steady"


def test_metrics_that_are_never_flushed_are_told_as_entries_that_grow(project):
    leak = project.only_leak(METRICS.format(flush=""))
    assert leak["holder"].startswith("agent.metrics") and leak["stored_at"]["line"] == 18
    assert leak["evidence"][0].startswith("The entries of metrics went from 0 to ")
    assert "Empty each entry of metrics" in leak["fix"]


def test_entries_too_small_to_have_lines_of_their_own_are_one_finding(project):
    leak = project.only_leak("""
        from pace import paced
        metrics = {first + second: [] for first in "abcde" for second in "vwxyz"}
        for step in paced(2000, 4):
            for index, values in enumerate(metrics.values()):
                if index % 2:
                    values.append(bytes(40) + b"x")
                else:
                    values.append(bytearray(40))
    """)
    assert leak["holder"].startswith("metrics") and leak["evidence"][0].startswith("The entries of metrics")


def test_cache_of_episodes_ends_at_its_budget_of_steps(project):
    report = project.judge("""
        import numpy as np
        from pace import paced

        def erase(cache, most):
            total = 0
            for key, episode in reversed(sorted(cache.items())):
                if not most or total + len(episode["reward"]) - 1 <= most:
                    total += len(episode["reward"]) - 1
                else:
                    del cache[key]

        episodes, budget = {}, 50_000
        for step in paced(2000, 4):
            episode = episodes.setdefault(step // 300, {"image": [], "reward": []})
            episode["image"].append(np.ones(1250))
            episode["reward"].append(0.0)
            erase(episodes, budget)
    """)
    [finding] = report["findings"]
    assert (report["verdict"], finding["capacity"]) == ("bounded", 50_000)
    assert finding["bytes"] + finding["bytes_to_come"] == pytest.approx(500e6, rel=0.1)


EVALUATED = """
import time
import gymnasium as gym
import numpy as np

def evaluate():
    env = gym.make("Pendulum-v1")
    env.reset()
    for _ in range(3000):
        if env.step([0.0])[3]:
            env.reset()

evaluate()
env, kept = gym.make("Pendulum-v1"), []
env.reset()
for step in range(1, 3001):
    if env.step([0.0])[3]:
        env.reset()
    kept.append(np.ones(1250))
    time.sleep(0.002)
    if step % 1000 == 0:
        evaluate()
"""


def test_a_first_evaluation_is_no_trial_and_long_ones_do_not_skew_the_rate(project):
    leak = project.only_leak(EVALUATED)
    assert leak["bytes_per_step"] == pytest.approx(10_000, rel=0.1)
    assert not [phase for phase in project.report()["phases"] if phase["name"].startswith("trial")]


COMPILED = """
import time
import jax
import numpy as np

history = []

def log(values):
    time.sleep(0.004)
    {keep}

def update(weights, _):
    jax.debug.callback(log, weights)
    return jax.numpy.tanh(weights @ weights), None

jax.jit(lambda weights: jax.lax.scan(update, weights, None, 2500))(np.eye(64, dtype="f"))[0].block_until_ready()
"""


@pytest.mark.frameworks
def test_leak_in_a_callback_of_one_compiled_call_has_its_holder(project):
    leak = project.only_leak(COMPILED.format(keep="history.append(np.array(values))"))
    assert (leak["holder"], leak["stored_at"]["line"]) == ("history[*]", 9)


@pytest.mark.frameworks
@pytest.mark.slow_when_live
def test_one_compiled_call_with_no_python_in_it_is_judged_after_its_compiles(project):
    report = project.judge("""
        import time
        import jax
        import numpy as np

        def train(weights, rounds):
            return jax.lax.fori_loop(0, rounds, lambda _, weights: jax.numpy.tanh(weights @ weights), weights)

        weights = np.eye(200, dtype="f")
        time.sleep(5)
        for size in (50, 100, 150, 200):
            jax.jit(train)(weights[:size, :size], 1)
        began = time.monotonic()
        jax.jit(train)(weights, 2000).block_until_ready()
        jax.jit(train)(weights, int(2000 * 25 / (time.monotonic() - began))).block_until_ready()
    """)
    assert report["verdict"] == "steady", project.done.stderr


@pytest.mark.frameworks
@pytest.mark.slow_when_live
def test_what_a_kept_graph_holds_through_checkpointing_is_the_same_finding(project):
    leak = project.only_leak("""
        import torch
        from torch.utils.checkpoint import checkpoint
        from pace import paced

        layer, scores = torch.nn.Linear(100, 100), []
        def score(batch):
            return checkpoint(lambda rows, bias: layer(rows) + bias, batch, bias=batch + 1, use_reentrant=False)

        score(torch.ones(100))
        for step in paced(1000, 10):
            scores.append(score(layer(torch.ones(30, 100))).mean())
    """)
    assert (leak["kind"], leak["holder"]) == ("autograd", "scores[*]")


@pytest.mark.frameworks
def test_a_changing_argument_with_no_name_is_told_by_its_place(project):
    leak = project.only_leak("""
        import jax
        import numpy as np
        from pace import paced

        apply = jax.jit(lambda weights, *inputs: jax.numpy.tanh(inputs[0] @ weights).sum())
        for step in paced(100, 6):
            apply(np.eye(4, dtype="f"), np.ones((step + 1, 4), "f"))
    """)
    assert leak["kind"] == "recompile" and leak["fix"].startswith("Pad argument 2 ")
