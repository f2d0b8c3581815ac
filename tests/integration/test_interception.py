"""The methods that caulk counts are the program's own, to inspect, pickle, mock, dynamo and greenlets alike."""

import pytest
from harm_tools import assert_same


def steps_of(project):
    report = project.report()
    assert report["blind_spots"] == []
    return report["steps"]


def test_counted_methods_are_plain_functions(project):
    project.write("""
        import copy, dis, functools, inspect, os, pickle, pydoc, subprocess, types, weakref
        from unittest import mock
        import gymnasium as gym

        def doubled_rewards(cls):
            for name, method in list(vars(cls).items()):
                if inspect.isfunction(method) and name == "step":
                    cls.step = lambda self, action, method=method: (0, 2 * method(self, action)[1], False, False, {})
            return cls

        @doubled_rewards
        class Decorated(gym.Env):
            def step(self, action): return 0, 1.0, False, False, {}

        class Plain(gym.Env):
            def step(self, action: int = 3):
                "One step."
                return 0, 1.0, False, False, {}
            def close(self): pass

        env = Plain()
        print(Decorated().step(0), weakref.WeakMethod(env.step)()(0), env.render.__func__ is gym.Env.render)
        print(bool(mock.create_autospec(Plain, instance=True).step(0)), inspect.getsource(env.step))
        print([(found.name, found.kind) for found in inspect.classify_class_attrs(Plain) if "__" not in found.name])
        print(pydoc.render_doc(Plain.step), list(vars(Plain)), inspect.getfile(env.step))
        for function in vars(Plain)["step"], vars(gym.Env)["reset"], vars(subprocess.Popen)["_execute_child"]:
            print(type(function), function.__class__ is types.FunctionType, type(function) == types.FunctionType)
            print({types.FunctionType: "found"}[type(function)], copy.deepcopy(function) is function)
            print(pickle.dumps(function), function.__module__, function.__doc__, dir(function), vars(function))
            print(inspect.unwrap(function) is function, [code.opname for code in dis.get_instructions(function)])
        print(os.putenv, inspect.isbuiltin(os.putenv), inspect.signature(os.putenv), os.putenv.__module__)
    """)
    assert assert_same(project, "train.py").startswith("(0, 2.0, False")
    assert steps_of(project) == 2


def test_every_way_to_call_a_step_counts_after_the_interpreter_has_specialized_it(project):
    project.judge("""
        import functools, gymnasium as gym
        class Shared:
            def step(self, action=0): return 0, 0.0, False, False, {}
        class Env(Shared, gym.Env): pass
        def train(env, no_env):
            bound, partial = env.step, functools.partial(env.step, 0)
            for _ in range(5000):
                env.step(0), env.step(), env.step(action=0), env.step(*[0]), bound(0), partial(), Env.step(env, 0)
                no_env.step(0)
        train(Env(), Shared())
    """)
    assert steps_of(project) == 7 * 5000


def test_step_that_raises_does_not_hide_later_ones(project):
    project.judge("""
        import contextlib, gymnasium as gym
        class Flaky(gym.Env):
            def step(self, action): return 0, 1 / action, False, False, {}
        env = gym.Wrapper(Flaky())
        for action in [0, 1] * 10:
            with contextlib.suppress(ZeroDivisionError):
                env.step(action)
    """)
    assert steps_of(project) == 10


@pytest.mark.parametrize(
    "actors, steps",
    [
        ("[gevent.spawn(act, gym.Wrapper(Remote())) for _ in range(20)]", 20 * 50),
        ("[gevent.spawn(gym.Wrapper(Remote()).step, 0) for _ in range(20)]", 20),
        ("[gevent.spawn(act, Many()) for _ in range(2)]", 2 * 50 * 3),
    ],
)
def test_steps_that_overlap_in_greenlets_count_once_each(project, actors, steps):
    project.judge(f"""
        import gevent, gymnasium as gym, numpy as np
        class Remote(gym.Env):
            def step(self, action):
                gevent.sleep(0)
                return 0, 0.0, False, False, {{}}
        class Many(gym.vector.VectorEnv):
            def step(self, action):
                gevent.joinall([gevent.spawn(Remote().step, 0) for _ in range(3)])
                return 0, np.zeros(3), np.zeros(3, bool), np.zeros(3, bool), {{}}
        def act(env):
            for _ in range(50): env.step(0)
        gevent.joinall({actors}, raise_error=True)
    """)
    assert steps_of(project) == steps


@pytest.mark.parametrize("handler_begins", ["", "del number, frame", "signal.signal(number, signal.SIG_IGN)"])
def test_error_of_a_signal_handler_that_runs_inside_the_probe_reaches_the_program(project, handler_begins):
    project.write(
        f"""
        import signal
        def time_out(number, frame):
            {handler_begins}
            raise RuntimeError("out of time")
        """,
        "site-packages/timeouts.py",
    )
    project.judge("""
        import signal, sys
        sys.path.append(sys.path[0] + "/site-packages")
        import gymnasium as gym, timeouts
        class Flags:
            "The probe asks a library's array for its length. This one's is a signal."
            __len__ = staticmethod(__import__("functools").partial(signal.raise_signal, signal.SIGALRM))
        class Batch(gym.vector.VectorEnv):
            def step(self, action): return 0, 0, Flags(), Flags(), {}
        signal.signal(signal.SIGALRM, timeouts.time_out)
        try: Batch().step(0)
        except RuntimeError as error: print(error)
    """)
    assert project.done.stdout == "out of time\n"


def test_error_of_the_probes_own_is_told_and_does_not_reach_the_program(project):
    report = project.judge("""
        import gymnasium as gym, numpy as np
        class Name(str):
            __hash__ = lambda self: hash("autoreset_mode")
            __eq__ = lambda self, other: 1 / 0
        class Batch(gym.vector.VectorEnv):
            metadata = {Name(): 0}  # the probe looks up the mode here when an episode ends
            def step(self, action): return 0, 0, np.ones(2, bool), np.ones(2, bool), {}
        print(Batch().step(0)[0])
    """)
    assert project.done.stdout == "0\n" and "ZeroDivisionError" in report["blind_spots"][0]


COMPILED = """
    import logging, torch
    from torch._dynamo.utils import counters
    logging.disable(logging.WARNING)  # torch's log has the time of day

    def show(function, *arguments, **options):
        "Prints the graphs and the frames that dynamo makes of three calls."
        def backend(module, inputs):
            print([node.name for node in module.graph.nodes])
            return module.forward
        compiled = torch.compile(function, backend=backend, **options)
        for _ in range(3):
            compiled(*arguments)
        print(dict(counters["frames"]), len(counters["graph_break"]))
"""


@pytest.mark.frameworks
def test_dynamo_makes_the_same_graphs(project):
    project.write(COMPILED, "compiled.py")
    project.write("""
        import caulk, gymnasium as gym, torch
        from compiled import show

        class Batched(gym.Env, torch.nn.Module):
            def step(self, action):
                return action + 1, action.sum(), False, False, {}

        class Unrolled(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.env = Batched()
            def forward(self, action):
                caulk.step(1) if action.ndim == 2 else None
                return self.env.step(action)[0]

        class Opaque(gym.vector.VectorEnv):
            def step(self, action):
                torch._dynamo.graph_break()
                return action + 1, action, action > 0, action > 1, {}

        action, opaque = torch.zeros(3), Opaque()
        show(Batched().step, action, fullgraph=True)
        show(Unrolled(), action[None], fullgraph=True)
        print(torch.export.export(Unrolled(), (action,), strict=True).graph)
        show(lambda action: opaque.step(action.sin())[0].cos(), action)
        weights = torch.ones(3, requires_grad=True)
        weights.sum().backward()
        show(torch.optim.SGD([weights], lr=1).step)
    """)
    assert_same(project, "train.py")
    assert steps_of(project) == 3 + 3 * 3  # those that dynamo did not inline


@pytest.mark.frameworks
def test_torchrl_env_compiles_and_its_steps_are_read_unseen_by_modes(project):
    pytest.importorskip("torchrl")
    project.write(COMPILED, "compiled.py")
    project.write("""
        import torch
        from compiled import show
        from tensordict import lazy_stack
        from torchrl.envs import EnvBase, PendulumEnv

        class Calls(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                print(getattr(function, "__name__", ""))
                return function(*args, **kwargs or {})

        class Lazy(EnvBase):
            _reset = _step = _set_seed = None
            def step(self, data): return lazy_stack([data, data])

        env = PendulumEnv()
        data = env.step(env.rand_action(env.reset()))
        data["next", "done"].fill_(True)
        with Calls():
            Lazy().step(data)
            env.step(data.exclude("next"))
        show(lambda data: env.step(data), data.exclude("next"), fullgraph=True)
    """)
    assert_same(project, "train.py")
    assert (steps_of(project), project.report()["episodes"]) == (4, 2)
