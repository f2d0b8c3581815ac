"""caulk.why, expect_freed and top, with no `caulk run`."""

import gc
import weakref

import numpy as np
import pytest

import caulk

REGISTRY = {}


class Agent:
    def __init__(self):
        self.history = [{"obs": np.ones((2, 3))} for _ in range(3)]


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()
    REGISTRY.clear()


def test_why_prints_as_in_a_verdict(project):
    project.write("""
        import caulk, numpy as np
        class Agent: pass
        def train():
            agent = Agent()
            agent.history = [{"obs": np.ones((2, 3))} for _ in range(3)]
            obs = agent.history[1]["obs"]
            print(caulk.why(obs))
        train()
    """)
    project.environment["PYTHONIOENCODING"] = "utf-8"
    assert project.python("train.py").stdout.splitlines() == [
        "ndarray float64 (2, 3)",
        "   Held by       train() local agent   Agent",
        "                 └ .history   list, 3 items   <- this one",
        '                   └ [*]["obs"]   ndarray float64 (2, 3)',
        "   And by        train() local obs   ndarray float64 (2, 3)",
    ]


def test_why_lists_every_holder_and_keeps_nothing_alive():
    agent, plain = Agent(), [1]
    REGISTRY.update(agent=agent, call=agent.__init__, plain=(plain,))
    alive = weakref.ref(agent)
    del agent
    path = caulk.why(alive)
    assert path.holders == ['test_why.REGISTRY["agent"]', 'test_why.REGISTRY["call"].__self__']
    assert caulk.why(plain).holder == 'test_why.REGISTRY["plain"][0]'
    REGISTRY.clear()
    assert alive() is None and not gc.isenabled()
    assert caulk.why(alive).holder is None


def test_why_sees_closures_generators_views_and_cycles():
    def generate(frames):
        yield

    def close_over(frames):
        return lambda: frames

    for keep, path in ((generate, " local frames"), (close_over, " closure frames"), (lambda array: array[1:], "")):
        array = np.ones(5)
        REGISTRY["it"], alive = keep(array), weakref.ref(array)
        del array
        assert caulk.why(alive).holder == 'test_why.REGISTRY["it"]' + path
    looped = Agent()
    looped.me, alive = looped, weakref.ref(looped.history[0]["obs"])
    del looped
    assert caulk.why(alive).holder.startswith("(garbage) <Agent>.history[*]") and alive() is not None


def test_questions_run_none_of_the_objects_code_and_escape_its_names():
    calls = []

    class Nosy(list):
        def __getattribute__(self, name):
            calls.append(name)

        __len__ = __iter__ = __repr__ = __sizeof__ = __bool__ = __eq__ = lambda self, *other: calls.append("special")

    nosy, owner = Nosy([1]), Agent()
    setattr(owner, "red\x1b[31m", nosy)
    text = str(caulk.why(nosy)) + str(caulk.top())
    assert calls == [] and "red\\x1b[31m" in text and "\x1b" not in text


@pytest.mark.parametrize("make", [Agent, lambda: np.ones(3), lambda: [1, 2], lambda: {"a": []}])
def test_expect_freed(make):
    thing = make()
    with caulk.expect_freed(thing):
        del thing
    thing = REGISTRY["last"] = make()
    with pytest.raises(AssertionError, match=r'(?s)not freed.*REGISTRY.*\["last"\]'), caulk.expect_freed(thing):
        del thing


def test_expect_freed_names_a_cycle_and_lets_errors_through():
    agent = Agent()
    agent.history.append(agent)
    with pytest.raises(AssertionError, match="reference cycle"), caulk.expect_freed(agent):
        del agent
    with pytest.raises(KeyError), caulk.expect_freed(REGISTRY):
        raise KeyError
    REGISTRY["kept"] = np.ones(3)
    with pytest.raises(AssertionError, match="kept"), caulk.expect_freed(Agent(), weakref.ref(REGISTRY["kept"])):
        pass
    with pytest.raises(TypeError, match=r"expect_freed\(a, b\)"), caulk.expect_freed([REGISTRY["kept"]]):
        pass
    with pytest.raises(TypeError, match="can be freed"):
        caulk.expect_freed(None)


def test_top_counts_shared_and_unwritten_memory_rightly(project):
    project.write("""
        import caulk, json, weakref, numpy as np
        class Agent: pass
        agent, lazy = Agent(), np.zeros(100_000_000)
        agent.replay, agent.name = Agent(), "dqn"
        agent.replay.obs, agent.replay.next_obs = np.ones(5_000_000), np.ones(5_000_000)
        view = agent.replay.obs[:10]
        def train():
            frames = [np.ones(125_000) for _ in range(30)]
            return caulk.top(2), weakref.ref(frames[0])
        rows, frame = train()
        print(json.dumps([[round(row.bytes / 1e6), row.memory, row.holder] for row in rows]), frame())
        print(rows)
    """)
    lines = project.python("train.py").stdout.splitlines()
    assert lines[0] == '[[80, "host", "agent.replay"], [30, "host", "train() local frames"]] None'
    assert lines[2].split() == "30 MB host train() local frames list, 30 items".split()
    assert "in no Python object" in lines[3]
    with pytest.raises(ValueError, match="1 or more"):
        caulk.top(0)


def test_top_prints_no_private_field_of_a_compact_buffer(project):
    project.write("""
        import caulk, caulk.rl, numpy as np
        memory, random = caulk.rl.ReplayBuffer(10_000), np.random.default_rng(0)
        for _ in range(1000):
            obs, next_obs = random.integers(0, 255, (2, 84, 84), np.uint8)
            memory.add(obs, 0, 0.0, next_obs, False)
        rows = caulk.top(1)
        print(rows[0].holder, rows, sep="\\n")
    """)
    holder, printed, *_ = project.python("train.py").stdout.splitlines()
    assert holder.startswith("memory._store") and printed.split()[2:] == ["host", "memory", "ReplayBuffer"]


def test_questions_from_a_debugger(project):
    project.write("""
        import caulk, numpy as np
        def train():
            log = [np.ones(3)]
            breakpoint()
            return log
        train()
    """)
    done = project.python("train.py", input="p caulk.why(log[0]).holder\nc\n")
    assert "'train() local log[*]'" in done.stdout, done.stdout + done.stderr


def test_questions_do_not_disturb_a_run(project):
    leak = project.only_leak("""
        import caulk, numpy as np
        from pace import paced
        kept = []
        for step in paced():
            kept.append(np.ones(2500))
            if step % 400 == 399:
                assert caulk.top(1)[0].holder == "kept" and caulk.why(kept[0]).holder == "kept[*]"
    """)
    assert (leak["holder"], leak["site"]["line"]) == ("kept[*]", 5)
