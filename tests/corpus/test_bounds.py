"""A bound is no leak, and what only looks like a bound is none. One buffer is one finding."""

import pytest

HEADER = "import collections, time\nimport gymnasium as gym\nimport numpy as np\nfrom pace import paced\n"


@pytest.mark.parametrize(
    "trim",
    ["if len(items) > capacity: items.pop(0)", "del items[: max(len(items) - capacity, 0)]"],
)
def test_ring_in_a_helper_has_its_plateau(project, trim):
    report = project.judge(f"""{HEADER}def push(items, item, capacity):
    items.append(item)
    {trim}
data = []
for step in paced():
    push(data, np.ones(1250), 2 * 5000)
""")
    [finding] = report["findings"]
    assert (report["verdict"], finding["capacity"]) == ("bounded", 10_000)
    assert report["forecast"]["plateau_bytes"] == pytest.approx(report["peak_bytes"] + 80e6, rel=0.1)


@pytest.mark.parametrize(
    "method",
    [
        "def trim(self): del self.items[: -self.capacity]",
        "def add(self, item): self.items.append(item); self.items[-self.capacity :]",
        "def add(self, item):\n        self.items.append(item)\n"
        "        if self.evicts and len(self.items) > self.capacity: self.items.pop(0)",
    ],
)
def test_evicting_code_that_is_skipped_bounds_nothing(project, method):
    leak = project.only_leak(f"""{HEADER}class Replay:
    def __init__(self): self.items, self.capacity, self.evicts = [], 50_000, False
    def add(self, item): self.items.append(item)
    {method}
replay = Replay()
for step in paced():
    replay.add(np.ones(2500))
""")
    assert leak["holder"] == "replay.items[*]"


def test_buffer_whose_items_are_linked_is_not_called_bounded(project):
    report = project.judge(f"""{HEADER}replay, step_before = collections.deque(maxlen=50_000), None
for step in paced():
    step_before = dict(obs=np.ones(2000), before=step_before)
    replay.append(step_before)
""")
    assert report["verdict"] == "inconclusive" and "Each item of replay refers to another" in report["reason"]


def test_ring_that_cannot_be_read_is_bounded_by_what_it_does(project):
    report = project.judge(f"""{HEADER}items = []
for step in paced(3000, 6):
    items.append(np.ones(2500))
    getattr(items, "__del" + "item__")(slice(0, -2100))
""")
    assert report["verdict"] == "steady"


def test_eviction_at_a_size_that_is_not_reached_says_how_long_to_run(project):
    report = project.judge(f"""{HEADER}def trim(episodes, budget):
    total = 0
    for name in reversed(list(episodes)):
        total += len(episodes[name])
        if total > budget:
            del episodes[name]
store = {{}}
for step in paced(2000, 4):
    store.setdefault(step // 50, []).append(np.ones(2500))
    if step % 50 == 49:
        trim(store, 20_000)
""")
    assert report["verdict"] == "inconclusive" and "store is growing, and train.py:10 would evict" in report["reason"]
    assert 36 < report["seconds_needed"] < 90  # the limit is 36 seconds away


def recorder(env, steps, row):
    return f"""{HEADER}class Recorder(gym.Wrapper):
    def reset(self, **options):
        self.frames = []
        return super().reset(**options)
    def step(self, action):
        self.frames.append(np.ones({row}))
        return super().step(action)
env = Recorder({env})
env.reset()
for step in range({steps}):
    if any(env.step(env.action_space.sample())[2:4]):
        env.reset()
    if step % 10 == 0:
        time.sleep(35 / {steps})
"""


def test_list_that_each_reset_empties_is_scratch_before_the_first(project):
    assert (
        project.judge(recorder("gym.make('Pendulum-v1', max_episode_steps=20_000)", 4000, 100))["verdict"] == "steady"
    )


def test_env_that_never_ends_an_episode_is_said_to(project):
    report = project.judge(recorder("gym.make('Pendulum-v1').unwrapped", 30_000, 300))
    assert report["verdict"] == "inconclusive"
    assert "No episode has ended in" in report["reason"] and "TimeLimit" in report["reason"]


@pytest.mark.parametrize("test", ["done", "bool(done)"])
def test_episode_that_suddenly_does_not_end_is_said_to(project, test):
    report = project.judge(f"""{HEADER}def play(env):
    env.reset()
    for step in range(9000):
        done = env.step([0.0])[3]
        yield step, done
        if done:
            env = env if step < 1000 else env.unwrapped
            env.reset()
        time.sleep(0.0005)
frames = []
for step, done in play(gym.make("Pendulum-v1", max_episode_steps=50)):
    frames.append(np.ones(1000))
    if {test}: frames.clear()
""")
    assert report["verdict"] == "inconclusive" and "No episode has ended for" in report["reason"]


def test_list_that_a_skipped_reset_would_empty_is_a_leak(project):
    source = recorder("gym.make('CartPole-v1')", 4000, 2000).replace("        env.reset()", "        env.env.reset()")
    assert project.only_leak(source)["holder"] == "env.frames[*]"


@pytest.mark.parametrize(
    "make, add, name",
    [
        (
            "memory = Memory(); memory.agents = [Memory() for _ in range(3)]",
            "for agent in memory.agents: agent.obs[step] = agent.next_obs[step] = 1",
            "memory.agents",
        ),
        (
            "memory = Memory(); memory._fields = {'a': {'b': rows()}, 'c': rows()}",
            "memory._fields['a']['b'][step] = memory._fields['c'][step] = memory.obs[step] = 1",
            "memory",
        ),
        ("obs, next_obs = rows(), rows()", "obs[step] = next_obs[step] = 1", "obs"),
    ],
)
def test_one_buffer_is_one_finding(project, make, add, name):
    report = project.judge(f"""{HEADER}def rows(): return np.zeros((10_000, 12_000), np.uint8)
class Memory:
    def __init__(self): self.obs, self.next_obs = rows(), rows()
{make}
for step in paced():
    {add}
""")
    [finding] = [finding for finding in report["findings"] if finding["kind"] == "filling"]
    assert finding["holder"].removeprefix("next_").startswith(name) and "._" not in finding["evidence"][0]
    assert finding["capacity"] == 10_000


@pytest.mark.frameworks
@pytest.mark.slow_when_live
def test_nested_storage_of_torchrl_is_one_finding_under_the_users_name(project):
    report = project.judge(f"""{HEADER}import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
experience = TensorDictReplayBuffer(storage=LazyTensorStorage(20_000))
for step in paced(2000, 8):
    rows = [torch.rand(4000) for _ in range(3)]
    experience.add(TensorDict({{"obs": rows[0], "next": {{"obs": rows[1], "agents": {{"obs": rows[2]}}}}}}))
""")
    [finding] = report["findings"]
    assert finding["kind"] == "filling" and finding["evidence"][0].startswith("experience is ")


@pytest.mark.parametrize("name", ["replay", "dataset"])
def test_array_that_cannot_fit_leads_the_verdict_whatever_its_name(project, name):
    source = f"{HEADER}{name} = np.zeros((200_000, 4, 84, 84), np.uint8)\nfor step in paced(): pass"
    [finding] = project.judge(source, "--limit", "2GB")["findings"]
    assert (finding["severity"], finding["holder"], finding["capacity"]) == ("waste", name, 200_000)
    assert 40_000 < finding["capacity_that_fits"] < 2e9 / (4 * 84 * 84)
    assert project.done.stderr.lstrip().startswith("The run will not fit: a buffer at train.py:5 needs 5.6 GB")


LSTM = f"""{HEADER}import torch
layer, lengths = torch.nn.LSTM(4, 64, batch_first=True), np.random.default_rng(0)
for step in paced(150, 6):
    layer(torch.ones(int(lengths.integers(4, 20)), int(lengths.integers(10, 90)), 4))[0].sum().backward()
"""


@pytest.mark.frameworks
@pytest.mark.slow_when_live
def test_cache_of_kernels_is_bounded_and_its_setting_works(project):
    report = project.judge(LSTM)
    [finding] = report["findings"]
    assert (report["verdict"], finding["site"]["line"]) == ("bounded", 8)
    assert "ONEDNN_PRIMITIVE_CACHE_CAPACITY" in project.done.stderr and 40e6 < finding["bytes_to_come"] < 300e6
    settings = dict(word.split("=") for word in finding["fix"].replace(",", "").split() if "=" in word)
    mended = project.judge(f"import os; os.environ.update({settings})\n{LSTM}")
    assert mended["ledger"]["parts"].get("filling", 0) + mended["ledger"]["parts"].get("other live memory", 0) < 4e6


@pytest.mark.frameworks
@pytest.mark.slow_when_live
def test_leak_at_a_line_with_kernels_is_not_the_cache(project):
    leak = project.only_leak(f"""{HEADER}import ctypes, torch
malloc, layer = ctypes.CDLL(None).malloc, torch.nn.LSTM(4, 64, batch_first=True)
malloc.restype = ctypes.c_void_p
for step in paced(300, 6):
    layer(torch.ones(4, 10 + step % 12, 4)), ctypes.memset(malloc(300_000), 1, 300_000)
""")
    assert leak["kind"] == "native"
