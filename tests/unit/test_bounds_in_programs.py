"""Bounds in programs that are laid out as real ones are: settings, an agent, its memory and a training function."""

import pytest
from bounds import bound

AGENT = """
from dataclasses import dataclass
@dataclass
class Config:
    size: int = 7
    envs: int = 4
    batch: int = 8
    every: int = 500
    prune: bool = True
def keep_last(rows, most):
    extra = len(rows) - most
    if extra > 0:
        del rows[:extra]
class Memory:
    def __init__(self, config):
        self.config, self.items, self.size, self.steps = config, [], 0, 0
        self.most = config.size // config.envs
    def __len__(self):
        return len(self.items)
    def push(self, item):
        if item is None:
            raise ValueError
        self.items.append(item)
        self.size += 1
        {push}
    def clear(self):
        del self.items[:]
class Agent:
    def __init__(self, config):
        self.config, self.memory = config, Memory(config)
    def observe(self, item):
        self.memory.push(item)
    def update(self):
        if len(self.memory) < self.config.batch:
            return
        {update}
def main(config):
    env, agent, total = Env(), Agent(config), 0
    for episode in range(99):
        env.reset()
        ended = False
        while not ended:
            x, reward, over, cut, info = env.step(0)
            ended = over or cut
            look(total)
            total += 1
            agent.observe(x)
            {step}
        {episode}
    {end}
if __name__ == "__main__":
    main(Config(size=400, {settings}))
"""
TRIM = "keep_last(agent.memory.items, config.size // config.envs)"


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"push": "keep_last(self.items, self.most)"}, 100),
        ({"push": "keep_last(self.items, self.config.size)"}, 400),
        ({"push": "if self.config.prune: self.items = self.items[-self.most:]"}, 100),
        ({"push": "if self.config.prune: self.items = self.items[-self.most:]", "settings": "prune=False"}, None),
        ({"push": "if len(self) > 2 * self.most: self.items = self.items[-self.most:]"}, 200),
        ({"push": "keep_last(self.items[:], self.most)"}, None),
        ({"push": "keep_last(self.items, self.size)"}, None),
        ({"push": "if self.size > self.most: self.items.pop(0); self.size -= 1"}, ("size", 100)),
        ({"push": "if self.steps > self.most: self.items.pop(0)"}, None),
        ({"step": TRIM}, 100),
        ({"episode": TRIM}, 100),
        ({"end": TRIM}, None),
        ({"step": f"if total > 1000: {TRIM}"}, ("size", 100)),
        ({"update": "keep_last(self.memory.items, self.config.size)", "step": "agent.update()"}, 400),
        ({"update": "keep_last(self.memory.items, self.config.size)"}, None),
        ({"update": "self.memory.clear()", "step": "if total % config.every == 0: agent.update()"}, ("round", 500)),
        ({"update": "self.memory.clear()", "episode": "agent.update()"}, ("round", 0)),
        ({"step": "if ended: agent.memory.clear()"}, ("round", 0)),
        ({"episode": "agent.memory.clear()"}, ("round", 0)),
        ({"episode": "if episode % 5 == 0: agent.memory.clear()"}, ("round", 0)),
        ({"end": "agent.memory.clear()"}, None),
        ({}, None),
    ],
    ids=str,
)
def test_agents_memory(parts, expected):
    defaults = dict.fromkeys(("push", "update", "step", "episode", "end"), "pass") | {"settings": ""}
    assert bound(AGENT.format(**defaults | parts)) == expected


DREAMER = """
def add_to_cache(cache, key, step):
    if key not in cache:
        cache[key] = dict()
        cache[key]["reward"] = [step]
    else:
        cache[key]["reward"].append(step)
def erase_over_episodes(cache, dataset_size):
    kept = 0
    for key, ep in reversed(sorted(cache.items(), key=lambda x: x[0])):
        if not dataset_size or kept + (len(ep["reward"]) - 1) <= dataset_size:
            kept += len(ep["reward"]) - 1
        else:
            del cache[key]
    return kept
def simulate(envs, cache, is_eval=False, limit=None, steps=0):
    step = 0
    while step < steps:
        look(step)
        results = [env.step(0) for env in envs]
        obs, reward, done = zip(*[p[:3] for p in results])
        step += 1
        add_to_cache(cache, step // 9, 0)
        if any(done):
            for index in range(len(envs)):
                if not is_eval:
                    size = erase_over_episodes(cache, limit)
    if is_eval:
        while len(cache) > 1:
            cache.popitem(last=False)
def main(config):
    items, tests = OrderedDict(), OrderedDict()
    while True:
        simulate([Env()], tests, is_eval=True, steps=3)
        simulate([Env()], items, limit=config.dataset_size, steps=1000)
main(SimpleNamespace(dataset_size={}))
"""


@pytest.mark.parametrize(("budget", "expected"), [(10**6, ("size", 10**6)), (0, None)])
def test_dreamers_episodes(budget, expected):
    assert bound(DREAMER.format(budget)) == expected
