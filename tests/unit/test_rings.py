"""Capacities that are read from the source, and code that only looks as if it gave one."""

import sys
import types

import pytest
from bounds import bound, loop

ADD = "items.append(x)\n"
POP = "if len(items) > size: items.pop(0)"
PUSH = "items = []\ndef push(into, item, most=100):\n into.append(item)\n if len(into) > most: into.pop(0)\n"
TRIM = "items = []\ndef trim(some, most):\n "
STORE = """
class Store:
    def __init__(self, most, prune=True):
        self.items, self.most, self.prune, self.at, self.count = [], most, prune, 0, 0
    def __len__(self): return len(self.items)
    @property
    def full(self): return len(self) >= self.most
    def shrink(self): del self.items[:-self.most]
    def add(self, item):
{}
"""


def store(method, body="store.add(x)", setup="store = Store(size)"):
    return loop(body, STORE.format("\n".join(" " * 8 + line for line in method.split("\n"))) + setup)


RINGS = {
    "stops adding": loop("if len(items) < size: items.append(x)"),
    "pops first": loop("if len(items) >= size: items.pop(0)\n" + ADD),
    "mirrored": loop(ADD + "if size < len(items): del items[0]"),
    "dict": loop("items[step] = x\nwhile len(items) > size: items.popitem(last=False)", "items = OrderedDict()"),
    "dict by its first key": loop("items[step] = x\nif len(items) > size: del items[next(iter(items))]", "items = {}"),
    "parallel": loop(ADD + "b.append(x)\nif len(b) > size: b.pop(0); items.pop(0)", "items, b = [], []"),
    "columns": loop(ADD + "b.append(x)\nif len(b) > size:\n for c in (b, items): c.pop(0)", "items, b = [], []"),
    "table": loop(
        "for c in t.values(): c.append(x)\nif len(t['b']) > size:\n for k in t: t[k].pop(0)",
        "t = {'items': [], 'b': []}",
    ),
    "reservoir": loop("if step < size: items.append(x)\nelse: items[random.randrange(size)] = x"),
    "equal": loop("if len(items) == size: items = items[1:]\n" + ADD),
    "heap": loop("heapq.heappush(items, x)\nif len(items) > size: heapq.heappop(items)"),
    "dict ring": loop("items[step % size] = x", "items = {}"),
    "dict ring by a variable": loop("items[at] = x; at = (at + 1) % size", "items, at = {}, 0"),
    "dict ring set back": loop("items[at] = x; at += 1\nif at == size: at = 0", "items, at = {}, 0"),
    "tail": loop(ADD + "items = items[-size:]"),
    "head": loop(ADD + "del items[:-size]"),
    "tail in place": loop(ADD + "items[:] = items[max(0, len(items) - size):]"),
    "sum": loop("items = (items + [x])[-size:]"),
    "best": loop(ADD + "items = sorted(items)[:size]"),
    "sample": loop(ADD + "if len(items) > size: items = random.sample(items, size)"),
    "computed": loop(ADD + "if len(items) > size: del items[:len(items) - size]"),
    "excess": loop("items.extend([x])\nexcess = len(items) - size\nif excess > 0: del items[:excess]"),
    "walrus": loop(ADD + "if (excess := len(items) - size) > 0: del items[:excess]"),
    "counted pops": loop(ADD + "for _ in range(len(items) - size): items.pop(0)"),
    "old keys": loop("items[step] = x\nfor key in list(items)[:-size]: del items[key]", "items = {}"),
    "half": loop(ADD + "if len(items) >= size: del items[:len(items) // 2]"),
    "half of the limit": loop(ADD + "if len(items) >= size: items = items[size // 2:]"),
    "flush": loop(ADD + "if len(items) >= size: items.clear()"),
    "now and then": loop(ADD + "if step % 10 == 0: del items[:-size]"),
    "at an episode's end": loop(ADD + "if over or cut: del items[:-size]"),
    "function as a test": loop(ADD + "if full(): items.pop(0)", "items = []\ndef full(): return len(items) >= size"),
    "named test": loop("full = len(items) >= size\nif not full: items.append(x)"),
    "twice a setting": loop(ADD + "while len(items) > 2 * c.n: items.pop(0)", "items, c = [], SimpleNamespace(n=50)"),
    "key": loop(ADD + "del items[:-c['n']]", "items, c = [], {'n': 100}"),
    "quotient": loop(ADD + "del items[:-(c.n // envs)]", "items, c, envs = [], SimpleNamespace(n=400), 4"),
    "fraction": loop(ADD + "del items[:-int(share * 400)]", "items, share = [], 0.25"),
    "float": loop(ADD + "if len(items) > int(1e2): items.pop(0)"),
    "flag on": loop(ADD + "if prune and len(items) > size: items.pop(0)", "items, prune = [], True"),
    "not None": loop(ADD + "if size is not None and len(items) > size: items.pop(0)"),
    "shared condition": loop("if reward == 0:\n items.append(x)\n " + POP),
    "helper's default": loop("push(items, x)", PUSH),
    "helper's keyword": loop("push(item=x, most=size, into=items)", PUSH.replace("=100", "=7")),
    "helper called twice": loop("push(items, x)\nif over: push(items, x)", PUSH),
    "three helpers": loop("a(items, 25)", PUSH + "def a(p, n): b(p, 2 * n)\ndef b(q, m): push(q, 0, m * 2)"),
    "early return": loop(ADD + "trim(items, size)", TRIM + "if len(some) <= most: return\n some.pop(0)"),
    "returned": loop(ADD + "items = trim(items, size)", TRIM + "return some[-most:]"),
    "rebound and returned": loop(
        ADD + "items = trim(items, size)", TRIM + "if len(some) > most: some = some[-most:]\n return some"
    ),
    "helper in a while": loop(ADD + "while len(items) > size: trim(items, 1)", TRIM + "some.pop(0)"),
    "method": store("self.items.append(item)\nif self.full: self.items.pop(0)"),
    "method's helper": store("self.items.append(item)\nif self.prune: self.shrink()"),
    "trimmed by the caller": store("self.items.append(item)", "store.add(x); store.shrink()"),
    "alias": store("kept = self.items\nkept.append(item)\nif len(kept) > self.most: kept.pop(0)"),
    "slots": store(
        "if len(self.items) < self.most: self.items.append(None)\n"
        "self.items[self.at] = item\nself.at = (self.at + 1) % self.most"
    ),
    "baselines": store(
        "if self.at >= len(self.items): self.items.append(item)\nelse: self.items[self.at] = item\n"
        "self.at = (self.at + 1) % self.most"
    ),
    "subclass": store("self.items.append(item); self.shrink()", setup="class Sub(Store): pass\nstore = Sub(size)"),
    "given to a constructor": loop(
        "k.add(x)",
        "class K:\n def __init__(s, b): s.b = b\n def add(s, x): s.b.append(x); del s.b[:-size]\n"
        "items = []\nk = K(items)",
    ),
    "a list's subclass": loop(
        "items.add(x)", "class L(list):\n def add(s, x):\n  s.append(x)\n  if len(s) > size: s.pop(0)\nitems = L()"
    ),
    "a dict's subclass": loop(
        "items[step] = x",
        "class D(OrderedDict):\n def __setitem__(s, k, v):\n  super().__setitem__(k, v)\n"
        "  if len(s) > size: s.popitem(last=False)\nitems = D()",
    ),
    "a setting with a counter's name": store(
        "self.items.append(item); self.count += 1\nif len(self) > self.most.count: self.items.pop(0)",
        setup="store = Store(SimpleNamespace(count=100))",
    ),
    "class attribute": loop(ADD + "del items[:-C.most]", "items = []\nclass C: most = 100"),
    "global in a function": loop("f(x)", "items = []\ndef f(x):\n global items\n items = items[1 - size:] + [x]"),
    "dict rebuilt": loop("items[step] = x\nitems = dict(list(items.items())[-size:])", "items = {}"),
    "while with a break": loop(ADD + "while True:\n if len(items) <= size: break\n items.pop(0)"),
    "warm-up": loop("push(items, x)", PUSH + "for _ in range(9): push(items, 0)"),
    "limit from a function": loop(ADD + "del items[:-most(4)]", "items = []\ndef most(n): return 400 // n"),
    "locals": """
        def train(most):
            items = []
            for step in range(10**6):
                look(step)
                items.append(step)
                items = items[-most:]
        if __name__ == "__main__":
            train(10 * 10)
    """,
    "closure": """
        def train():
            items, most = [], 100
            def keep(x):
                items.append(x)
                if len(items) > most: items.pop(0)
            for step in range(10**6):
                look(step)
                keep(step)
        train()
    """,
}

FAKES = {
    "only a name": loop(ADD, "items, capacity = [], 100"),
    "only a test": loop(ADD + "if len(items) > size: print(items)"),
    "another's length": loop("if len(b) < size: items.append(x)", "items, b = [], []"),
    "a period": loop("if step % size == 0: items.append(x)"),
    "read at a modulus": loop(ADD + "y = items[step % len(items)]"),
    "overwritten and appended": loop(ADD + "items[step % size] = x"),
    "a second addition": loop(ADD + "if len(items) < size: items.append(x)", "items = []").replace("100", "1000"),
    "dict by step": loop("items[step] = x", "items = {}"),
    "dict with two keys": loop("items[step % size] = x; items[-step] = x", "items = {}"),
    "slice thrown away": loop(ADD + "items[-size:]"),
    "slice kept elsewhere": loop(ADD + "recent = items[-size:]"),
    "result thrown away": loop(ADD + "trim(items, size)", TRIM + "return some[-most:]"),
    "parameter rebound": loop(ADD + "trim(items, size)", TRIM + "some = some[-most:]"),
    "a copy": loop(ADD + "trim(list(items), size)", TRIM + "del some[:-most]"),
    "a copy inside": loop(ADD + "trim(items, size)", TRIM + "some = some[:]\n del some[:-most]"),
    "another container": loop(ADD + "push(b, x)", PUSH + "b = []"),
    "a namesake parameter": loop(ADD + "trim(b)", "items, b = [], []\ndef trim(items): del items[:-size]"),
    "never called": loop(ADD, TRIM + "del items[:-size]"),
    "called by what is never called": loop(ADD, TRIM + "del some[:-most]\ndef tidy(): trim(items, size)"),
    "ring that is not used": loop(ADD, "items = []\ndef push(x):\n items.append(x)\n " + POP),
    "before the loop": loop(ADD, TRIM + "del some[:-most]\ntrim(items, size)"),
    "after the loop": loop(ADD, after="while len(items) > size: items.pop(0)"),
    "in a later loop": loop(ADD, after="for _ in range(3): del items[:-size]"),
    "flag off": loop(ADD + "if prune and len(items) > size: items.pop(0)", "items, prune = [], False"),
    "flag off by default": loop(ADD + "f(items)", "items = []\ndef f(b, on=False):\n if on: del b[:-size]"),
    "if False": loop(ADD + "if False: del items[:-size]"),
    "after a return": loop(ADD + "trim(items, size)", TRIM + "return\n del some[:-most]"),
    "limit None": loop(ADD + "if n is not None and len(items) > n: items.pop(0)", "items, n = [], None"),
    "limit 0": loop(ADD + "items = items[-n:]", "items, n = [], 0"),
    "limit infinite": loop(ADD + "if len(items) > n: items.pop(0)", "items, n = [], float('inf')"),
    "equal, and passed": loop("items.extend([x, x, x])\nif len(items) == size: items.pop(0)"),
    "outgrown": loop("items.extend([x] * 9)\n" + POP),
    "rising limit": loop(ADD + "size += 1\n" + POP),
    "limit from the step": loop(ADD + "del items[:-(size + step)]"),
    "scheduled limit": loop(ADD + "size = plan(step)\n" + POP, "items = []\ndef plan(t): return 100 + t"),
    "own length as the limit": loop(ADD + "most = len(items) + 1\nif len(items) > most: items.pop(0)"),
    "doubling limit": loop(ADD + "if len(items) > size: del items[0]; size *= 2"),
    "empty slice": loop(ADD + "if len(items) > size: del items[:0]"),
    "whole slice": loop(ADD + "if len(items) > size: items = items[0:]"),
    "a tenth kept each time": loop(ADD + "if step % 20 == 19: del items[step // 10:]"),
    "an item trimmed": loop("items.append([x])\ndel items[-1][:-size]"),
    "sawtooth": loop(ADD + "if step % 20 == 19:\n kept += 5\n del items[kept:]", "items, kept = [], 0"),
    "method never called": store("self.items.append(item)"),
    "attribute off": store("self.items.append(item)\nif self.prune: self.shrink()", setup="store = Store(size, False)"),
    "another instance": store(
        "self.items.append(item)", "store.add(x); other.shrink()", "store = Store(size)\nother = Store(size)"
    ),
    "another class": loop(
        "store.items.append(x); b.add(x)",
        "class A:\n def __init__(s): s.items = []\n"
        "class B(A):\n def add(s, x): s.items.append(x); del s.items[:-size]\nstore, b = A(), B()",
    ),
}

DOUBTFUL = {
    "two in, one out": loop(ADD + "if step > 50: items.append(x)\n" + POP),
    "many in, one out": loop("items.extend([x] * 1)\n" + POP),
    "one out now and then": loop(ADD + "if step % 10 == 0 and len(items) > size: items.pop(0)"),
    "one out for each episode": loop(ADD + "if over:\n " + POP),
    "put back": loop(ADD + "if len(items) > size: items.append(items.pop(0))"),
    "by chance": loop(ADD + "if random.random() < 1e-9: del items[:-size]"),
    "by a mode": loop(ADD + "if mode == 'ring': del items[:-size]", "items, mode = [], 'all'"),
    "filtered": loop(ADD + "if len(items) > size: items = [each for each in items if each]"),
}


@pytest.mark.parametrize("shape", RINGS)
def test_capacity_is_read(shape):
    assert bound(RINGS[shape]) == 100


@pytest.mark.parametrize("shape", FAKES)
def test_no_bound_is_made_up(shape):
    assert bound(FAKES[shape], "store.items" if "store" in FAKES[shape] else "items") is None


@pytest.mark.parametrize("shape", DOUBTFUL)
def test_code_that_may_not_keep_up_gives_no_capacity(shape):
    assert bound(DOUBTFUL[shape]) == ("size", 100)


def test_full_ring_keeps_its_capacity():
    assert bound(RINGS["helper's default"], steps=500) == 100


def test_capacity_is_for_all_the_containers_of_a_node():
    source = store(
        "self.items.append(item); self.shrink()", "[each.add(x) for each in all]", "all = [Store(size), Store(size)]"
    )
    assert bound(source) == 200


def test_helper_in_another_file(monkeypatch):
    text = "def trim(some, most):\n del some[:-most]"
    monkeypatch.setitem(sys.modules, "tools", types.ModuleType("tools"))
    exec(text, vars(sys.modules["tools"]))
    for start, call in (("import tools", "tools.trim"), ("from tools import trim as cut_down", "cut_down")):
        source = loop(f"{ADD}{call}(items, size)", f"{start}\nitems = []")
        assert bound(source, modules={"tools.py": text}) == 100


@pytest.mark.parametrize("text", ["def (", "\0", "x = " + "+".join(["x"] * 900), "def f(a):\n" + " a = a + a\n" * 200])
def test_odd_source_does_no_harm(text):
    assert bound(RINGS["tail"], modules={"odd.py": text}) == 100


@pytest.mark.parametrize("limit", ["9 ** 9 ** 9", "1 // 0", "1 << 10**9", "exit()"])
def test_no_limit_is_computed_at_any_cost(limit):
    assert not isinstance(bound(loop(f"{ADD}if over: del items[:-({limit})]")), int)
