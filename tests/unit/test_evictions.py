"""Code that takes items out of a container whose capacity cannot be read."""

import pytest
from bounds import bound, loop

ADD = "items.append(x)\n"
BUDGET = "used += 3\nwhile used > budget: items.pop(0); used -= 3"
DREAMER = """
items, budget = {}, %s
def erase(cache, most):
    steps = 0
    for key, episode in reversed(sorted(cache.items())):
        if not most or steps + (len(episode) - 1) <= most:
            steps += len(episode) - 1
        else:
            del cache[key]
    return steps
"""
LOG = """
class Log:
    def __init__(self): self.items = []; self.reset()
    def add(self, x): self.items.append(x)
    def reset(self): self.items = []
    def close(self): self.items.clear()
log = Log()
"""
EVERY = """
class Every:
    def __init__(self, period): self.period = period
    def __call__(self, count): return self.period and count > 0 and self.is_due(count)
    is_due = staticmethod(lambda count: False)
"""
WRAPPER = """
class Wrapped(Env):
    def __init__(self): self.items = []
    def step(self, action): self.items.append(action); return super().step(action)
    def %s(self): self.items = []
env = Wrapped()
"""

AT_A_SIZE = {
    "dreamer": (loop("items[step] = [x]\nif over: erase(items, budget)", DREAMER % 5000), 5000),
    "sum": (loop("items.append([x])\nwhile sum(map(len, items)) > 50 * size: items.pop(0)"), 5000),
    "what is left": (loop(ADD + "used += 3\nif size * 9 - used < 0: items.pop(0)", "items, used = [], 0"), 900),
    "another's length": (loop(ADD + "b.append(x)\nif len(b) > size: items.pop(0)", "items, b = [], []"), 100),
    "flush": (loop(ADD + "used += 3\nif used > 900: items.clear(); used = 0", "items, used = [], 0"), 900),
    "unread limit": (loop(ADD + "if len(items) > ord('z'): items.pop(0)"), 0),
    "unread tail": (loop(ADD + "del items[:-ord('z')]"), 0),
    "unread budget": (loop(ADD + BUDGET.replace("budget", "ord('z') * 9"), "items, used = [], 0"), 0),
}

EACH_ROUND = {
    "done": (loop(ADD + "if over or cut: items = []"), 0),
    "named": (loop(ADD + "end = over or cut\nif end: items.clear()"), 0),
    "any": (loop(ADD + "if any(env.step(0)[2:4]): del items[:]"), 0),
    "from the step before": (loop("if end: items = []\nend = over\n" + ADD, "items, end = [], False"), 0),
    "drained": (loop(ADD + "if over:\n while items: items.pop()"), 0),
    "every n": (loop(ADD + "if step % 400 == 399: items.clear()"), 400),
    "every n by not": (loop(ADD + "if not (step + 1) % size: items = list()"), 100),
    "counted": (loop(ADD + "n += 1\nif n >= size: items[:] = []; n = 0", "items, n = [], 0"), 100),
    "helper": (loop(ADD + "if over: learn(items)", "items = []\ndef learn(batch): batch.clear()"), 0),
    "flag given to a helper": (
        loop("keep(items, over)", "items = []\ndef keep(b, last):\n b.append(0)\n if last: b.clear()"),
        0,
    ),
    "table": (loop("t['items'].append(x)\nif over:\n for k in t: t[k] = []", "t = {'items': []}"), 0),
    "table by its items": (
        loop("t['items'].append(x)\nif over:\n for k, v in t.items(): t[k] = []", "t = {'items': []}"),
        0,
    ),
    "schedule": (loop(ADD + "if due(step): items.clear()", EVERY + "items, due = [], Every(4 * size)"), 400),
    "local schedule": (
        EVERY + "def main():\n items, due = [], Every(period=300)\n for step in range(999):\n"
        "  look(step)\n  items.append(step)\n  if due(step): items.clear()\nmain()",
        300,
    ),
    "reset": (loop("log.add(x)\nif over: log.reset()", LOG), 0),
    "wrapper": (loop("pass", WRAPPER % "reset"), 0),
    "outer loop": (
        """
        for episode in range(9):
            items = []
            for step in range(10**6):
                look(step)
                items.append(step)
        """,
        0,
    ),
    "an episode's function": (
        """
        def play(env):
            items, over = [], False
            while not over:
                look(len(items))
                x, reward, over, cut, info = env.step(0)
                items.append(x)
        for episode in range(9):
            play(Env())
        """,
        0,
    ),
}

NEITHER = {
    "budget 0": loop("items[step] = [x]\nerase(items, budget)", DREAMER % 0),
    "budget None": loop("items[step] = [x]\nerase(items, budget)", DREAMER % None),
    "never erased": loop("items[step] = [x]", DREAMER % 5000),
    "a copy erased": loop("items[step] = [x]\nerase(dict(items), budget)", DREAMER % 5000),
    "size never counted": loop(ADD + "if used > 900: items.pop(0)", "items, used = [], 0"),
    "count passed": loop(ADD + "if step == 5: items.pop(0)"),
    "budget outgrown": loop(ADD + "used += 3\nif used > 9 and over: items.pop(0)", "items, used = [], 0"),
    "rising budget": loop(ADD + "budget += 4\n" + BUDGET, "items, used, budget = [], 0, 5000"),
    "schedule switched off": loop(ADD + "if due(step): items.clear()", EVERY + "items, due = [], Every(0)"),
    "test of something else": loop(ADD + "if due(x): items.clear()", EVERY + "items, due = [], Every(50)"),
    "cleared once": loop(ADD + "if step == 500: items.clear()"),
    "cleared on a condition": loop(ADD + "if reward > 1e9: items.clear()"),
    "cleared after the loop": loop(ADD, after="items.clear()"),
    "cleared behind a flag": loop(ADD + "if over and tidy: items.clear()", "items, tidy = [], False"),
    "parameter rebound": loop(ADD + "if over: learn(items)", "items = []\ndef learn(items): items = []"),
    "global not declared": loop(ADD + "if over: learn()", "items = []\ndef learn(): items = []"),
    "partly cleared": loop(ADD + "if over: items.pop()"),
    "reset never called": loop("log.add(x)\nif over: env.reset()", LOG),
    "reset before the loop": loop("log.add(x)", LOG + "log.reset()"),
    "closed": loop("log.add(x)\nif over: log.close()", LOG),
    "wrapper closed": loop("pass", WRAPPER % "close"),
    "a trial's function": """
        def train():
            items = []
            for step in range(10**6):
                look(step)
                items.append(step)
        for seed in range(3):
            train()
    """,
}


@pytest.mark.parametrize("shape", AT_A_SIZE)
def test_eviction_at_a_size(shape):
    source, limit = AT_A_SIZE[shape]
    assert bound(source) == ("size", limit)


@pytest.mark.parametrize("shape", EACH_ROUND)
def test_emptied_each_round(shape):
    source, limit = EACH_ROUND[shape]
    assert bound(source) == ("round", limit)


@pytest.mark.parametrize("shape", NEITHER)
def test_no_eviction_is_made_up(shape):
    assert bound(NEITHER[shape]) is None


def test_new_entry_is_no_emptying():
    assert bound(loop("items[step] = []\nitems[step].append(x)", "items = {}"), "items.*") is None
    assert bound(loop("key = 'a' * (1 + step // 99)\nitems[key] = []\nitems[key].append(x)", "items = {}"), "a") is None


def test_a_budget_whose_count_can_be_read_gives_the_items_that_fit():
    assert bound(loop(ADD + BUDGET, "items, used, budget = [], 0, 5000")) == 5000 // 3
