"""Each cure on the shapes that source takes. The findings are made by hand; the corpus has real ones."""

import dataclasses
import textwrap
from types import SimpleNamespace

import pytest

from caulk.diagnosis import verdict as verdicts
from caulk.diagnosis.verdict import Cure, Finding, KeptArrays, Link, Memory, Site
from caulk.patch.patch import patch_for
from caulk.patch.program import Program

EACH = ("*", "")


def tensors(*route, shape=(), dtype="float32", type="Tensor"):
    return KeptArrays("frames", route, type, dtype, shape)


def graphs_in(name, *arrays, depth=0):
    return Cure(verdicts.DROP_GRAPHS, name, arrays or (tensors(EACH),), depth)


@pytest.fixture
def patched(tmp_path):
    """Patches a script whose line at fault ends in `# here`. Gives the changed lines, or why there are none."""

    def patched(source, cure, updates=100, others=None, **fields):
        source = textwrap.dedent(source).lstrip("\n")
        line = next(number for number, text in enumerate(source.split("\n"), 1) if text.endswith("# here"))
        for name, text in {"train.py": source.replace("  # here", ""), **(others or {})}.items():
            (tmp_path / name).write_text(textwrap.dedent(text))
        site, script = Site("train.py", line, "", ""), tmp_path / "train.py"
        finding = Finding("kind", "leak", (1,), 10**9, site, (), (), None, "", stored_at=site, cure=cure)
        verdict = SimpleNamespace(findings=[dataclasses.replace(finding, **fields)], updates=updates)
        patch = patch_for(Program(tmp_path, [script], script), verdict)
        patched.texts = {change.path.name: change.after.decode() for change in patch.changes}
        patched.account = patch.outcomes[0].account
        new = [line for c in patch.changes for line in c.after.splitlines() if line not in c.before.splitlines()]
        return [line.decode().strip() for line in new] if patch.changes else patched.account

    return patched


TRAINING = """
import torch
losses = []
for step in range(1000):
    loss = model(x).mean()
    loss.backward()
    {}  # here
    {}
"""


@pytest.mark.parametrize(
    ("reader", "adapted"),
    [
        ("print(len(losses))", None),
        ("print(f'{sum(losses[-10:]) / 10:.3f}')", None),
        ("writer.add_scalar('loss', losses[-1], step)", None),
        ("wandb.log({'loss': max(losses)})", None),
        ("print(torch.stack(losses).mean())", "print(torch.tensor(losses).mean())"),
        ("print(losses[-1].detach().cpu().item())", "print(losses[-1])"),
        ("print((sum(losses) / len(losses)).item())", "print((sum(losses) / len(losses)))"),
        ("curve = [one.item() for one in losses]", "curve = [one for one in losses]"),
    ],
)
def test_scalars_become_numbers_and_their_readers_follow(patched, reader, adapted):
    lines = patched(TRAINING.format("losses.append(loss)", reader), graphs_in("losses"))
    assert lines == ["losses.append(loss.item())", *filter(None, [adapted])]


@pytest.mark.parametrize("reader", ["print(losses[-1].sqrt())", "plot(losses)", "print((losses[-1] * scale).item())"])
def test_a_reader_that_needs_tensors_gets_them_detached(patched, reader):
    assert patched(TRAINING.format("losses.append(loss)", reader), graphs_in("losses")) == [
        "losses.append(loss.detach())"
    ]
    assert "still pile up" in patched.account and "train.py:7" in patched.account


def test_a_double_keeps_its_precision(patched):
    source = TRAINING.format("losses.append(loss)", "mean = torch.stack(losses).mean()")
    lines = patched(source, graphs_in("losses", tensors(EACH, dtype="float64")))
    assert lines[1] == "mean = torch.tensor(losses, dtype=torch.float64).mean()"


def test_on_a_gpu_nothing_waits_for_a_number(patched):
    source = TRAINING.format("losses.append(loss)", "")
    assert patched(source, graphs_in("losses"), memory=Memory("cuda:0")) == ["losses.append(loss.detach())"]


@pytest.mark.parametrize(
    ("store", "route", "depth", "wanted"),
    [
        ("losses.append(-loss * 2)", [EACH], 0, "losses.append((-loss * 2).item())"),
        ("losses += [loss]", [EACH], 0, "losses += [loss.item()]"),
        ("losses[step] = loss", [EACH], 0, "losses[step] = loss.item()"),
        ("losses.append((step, loss))", [EACH, ("i", "1")], 0, "losses.append((step, loss.item()))"),
        ("losses.append({'n': 1, 'q': loss})", [EACH, ("k", "q")], 0, "losses.append({'n': 1, 'q': loss.item()})"),
        ("losses.append(dict(q=loss))", [EACH, ("k", "q")], 0, "losses.append(dict(q=loss.item()))"),
        ("losses['q'].append(loss)", [("k", "q"), EACH], 1, "losses['q'].append(loss.item())"),
        ("losses.append(loss if step else 0)", [EACH], 0, "losses.append(loss.item() if step else 0)"),
    ],
)
def test_the_tensor_is_found_in_what_is_stored(patched, store, route, depth, wanted):
    assert patched(TRAINING.format(store, ""), graphs_in("losses", tensors(*route), depth=depth)) == [wanted]


def test_a_named_tuple_of_starred_arguments_is_mended_where_it_is_pushed(patched):
    source = """
        from collections import namedtuple
        Transition = namedtuple("Transition", ("state", "action", "following"))
        class Memory:
            def push(self, *args):
                self.memory.append(Transition(*args))  # here
        memory = Memory()
        memory.push(batch[0], action, batch[1])
    """
    views = [tensors(EACH, step, shape=(500,), type="ndarray") for step in (("i", "0"), (".", "following"))]
    lines = patched(source, Cure(verdicts.COPY_VIEWS, "memory", tuple(views)))
    assert lines == ["memory.push(batch[0].copy(), action, batch[1].copy())"]


@pytest.mark.parametrize(
    ("store", "calls"), [("self.losses[key]", ["log('q', loss)"]), ("self.losses", ["log('q', loss)", "log('n', 7)"])]
)
def test_a_logger_that_is_given_other_things_too_converts_only_the_tensors(patched, store, calls):
    source = f"import torch\ndef log(key, value):\n    {store}.append(value)  # here\n" + "\n".join(calls)
    route = [("k", "q"), EACH] if "key" in store else [EACH]
    assert patched(source, graphs_in("losses", tensors(*route), depth=len(route) - 1)) == [
        f"{store}.append(value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value)"
    ]


def test_a_named_tuples_field_is_read_by_its_name(patched):
    source = TRAINING.format("losses.append(Row(step, loss))", "print(losses[0].n, losses[0].q.item())")
    cure = graphs_in("losses", tensors(EACH, ("i", "1")))
    assert patched(f"{source}Row = namedtuple('Row', 'n q')\n", cure)[1] == "print(losses[0].n, losses[0].q)"


def test_slices_are_copied_where_they_enter_an_inner_list(patched):
    source = """
        episode = []
        episode.append(frame[:4])
        episodes.append(episode)  # here
    """
    cure = Cure(verdicts.COPY_VIEWS, "episodes", (tensors(EACH, EACH, shape=(4, 160)),))
    assert patched(source, cure) == ["episode.append(frame[:4].clone())"]


def test_a_value_that_may_be_none_is_left(patched):
    source = """
        following = None if done else batch[1]
        kept.append(following)  # here
    """
    assert "may be None" in patched(source, Cure(verdicts.COPY_VIEWS, "kept", (tensors(EACH, shape=(500,)),)))


def test_graphs_that_a_backward_pass_needs_are_a_decision(patched):
    source = """
        import torch
        log_probs = []
        log_probs.append(policy(x).log_prob(a))  # here
        loss = -torch.stack(log_probs[-200:]).sum()
        loss.backward()
    """
    assert "A backward pass goes through log_probs" in patched(source, graphs_in("log_probs"))


def test_a_backward_pass_in_another_module_is_seen(patched):
    source = """
        import learner
        agent.log_probs.append(policy(x).log_prob(a))  # here
    """
    others = {"learner.py": "def learn(agent):\n    sum(agent.log_probs[-200:]).backward()\n"}
    assert "A backward pass goes" in patched(source, graphs_in("log_probs"), others=others)


def test_graphs_that_are_handed_to_unknown_code_are_a_decision(patched):
    source = "values = []\nvalues.append(critic(x))  # here\nlearn(values)\n"
    assert "may go through values" in patched(source, graphs_in("values"))


@pytest.mark.parametrize(
    ("update", "wanted"),
    [
        ("mean += loss", ["mean += loss.detach()"]),
        ("self.mean = 0.99 * self.mean + 0.01 * loss", ["self.mean = 0.99 * self.mean + 0.01 * loss.detach()"]),
        ("mean = a * mean + b * loss", ["mean = (a * mean + b * loss).detach()"]),
        ("out, mean = cell(x, mean)", ["mean = mean.detach()"]),
        ("mean.mul_(0.9).add_(loss)", ["with torch.no_grad():", "mean.mul_(0.9).add_(loss)"]),
    ],
)
def test_a_chain_is_cut(patched, update, wanted):
    assert patched(TRAINING.format(update, ""), Cure(verdicts.CUT_CHAIN, "mean", (tensors(),))) == wanted


def test_an_lstms_state_is_detached_in_its_parts(patched):
    cure = Cure(verdicts.CUT_CHAIN, "state", (tensors(("i", "0")), tensors(("i", "1"))))
    assert patched("out, state = lstm(x, state)  # here\n", cure, updates=0) == [
        "state = tuple(part.detach() for part in state)"
    ]


def test_a_state_that_is_trained_through_is_a_decision(patched):
    source = """
        hidden = cell(x, hidden)  # here
        loss = head(hidden).sum()
        loss.backward(retain_graph=True)
    """
    assert "how far back" in patched(source, Cure(verdicts.CUT_CHAIN, "hidden", (tensors(),)))


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("    step()\n    gc.collect()  # here\n", "    step()\n"),
        ("    gc.collect()  # here\n", "    pass\n"),
        ("    step()\n    if i % 9 == 0:\n        gc.collect()  # here\n", "    step()\n"),
        ("    if step():\n        gc.collect()  # here\n", "    if step():\n        pass\n"),
        ("    step(); gc.collect()  # here\n", "    step(); pass\n"),
    ],
)
def test_a_cleanup_goes_with_what_was_there_for_it(patched, body, left):
    patched(f"import gc, sys\nfor i in steps:\n{body}", Cure(verdicts.REMOVE_CALL, "gc.collect()"))
    assert patched.texts["train.py"] == f"import sys\nfor i in steps:\n{left}"


def test_empty_cache_is_removed_and_torch_stays(patched):
    source = "import torch\nstep()\nif torch.cuda.is_available():\n    torch.cuda.empty_cache()  # here\n"
    patched(source, Cure(verdicts.REMOVE_CALL, "empty_cache()"))
    assert patched.texts["train.py"] == "import torch\nstep()\n"


def test_a_cleanup_whose_result_is_used_is_left(patched):
    assert "does more" in patched(
        "import gc\nprint(gc.collect())  # here\n", Cure(verdicts.REMOVE_CALL, "gc.collect()")
    )


PREALLOCATE = Cure(verdicts.MOVE_SETTING, "XLA_PYTHON_CLIENT_PREALLOCATE")


def test_a_setting_goes_above_the_imports_in_the_files_own_quotes(patched):
    source = """
        #!/usr/bin/env python
        # The libraries.
        import jax
        import os
        key = jax.random.key(0)
        os.environ.setdefault('XLA_PYTHON_CLIENT_PREALLOCATE', 'false')  # here
    """
    patched(source, PREALLOCATE)
    assert patched.texts["train.py"].split("\n") == [
        "#!/usr/bin/env python",
        "import os",
        "",
        "os.environ.setdefault('XLA_PYTHON_CLIENT_PREALLOCATE', 'false')",
        "",
        "# The libraries.",
        "import jax",
        "key = jax.random.key(0)",
        "",
    ]


@pytest.mark.parametrize("setting", ["if args.share:\n    {} = 'false'", "{} = args.preallocate"])
def test_a_setting_that_depends_on_the_run_is_a_decision(patched, setting):
    source = "import os, jax\n" + setting.format("os.environ['XLA_PYTHON_CLIENT_PREALLOCATE']") + "  # here\n"
    assert "your decision" in patched(source, PREALLOCATE)


def test_a_figure_is_closed_after_its_last_use(patched):
    source = """
        from matplotlib import pyplot
        def draw(curve):
            pyplot.figure()
            pyplot.plot(curve)  # here
            pyplot.savefig("curve.png")
            print("saved")
    """
    patched(source, Cure(verdicts.CLOSE_FIGURE))
    assert '"curve.png")\n    pyplot.close()\n    print' in patched.texts["train.py"]


@pytest.mark.parametrize("end", ["    return figure", "plt.show()"])
def test_a_figure_that_is_used_later_is_a_decision(patched, end):
    source = f"import matplotlib.pyplot as plt\ndef draw():\n    figure, axes = plt.subplots()  # here\n{end}\n"
    assert "your decision" in patched(source, Cure(verdicts.CLOSE_FIGURE))


FRAMES = Cure(verdicts.COMPACT_BUFFER, "frames", (tensors(type="ndarray"),))


def test_an_array_keeps_its_default_dtype(patched):
    source = "import numpy as np\nframes = np.zeros((n, 84, 84))\nframes[i] = frame  # here\n"
    assert patched(source, FRAMES) == ["import caulk.rl", "frames = caulk.rl.CompactArray((n, 84, 84), float)"]


@pytest.mark.parametrize("use", ["frames.mean()", "np.save(file, frames)", "frames[i][0] = 0", "frames[i] += 1"])
def test_an_array_that_is_used_as_a_whole_or_in_place_is_left(patched, use):
    source = f"import numpy as np\nframes = np.zeros((n, 84, 84), np.uint8)\nframes[i] = frame  # here\n{use}\n"
    assert "train.py:4 uses frames" in patched(source, FRAMES)


def test_an_array_in_a_dict_is_replaced_alone(patched):
    source = """
        import numpy as np
        frames = {"obs": np.zeros((n, 84, 84), np.uint8), "reward": np.zeros(n)}
        frames["obs"][i] = frame  # here
        batch = {key: column[rows] for key, column in frames.items()}
        print(frames["reward"].mean())
    """
    lines = patched(source, Cure(verdicts.COMPACT_BUFFER, arrays=(tensors(("k", "obs"), type="ndarray"),)))
    assert lines[1] == 'frames = {"obs": caulk.rl.CompactArray((n, 84, 84), np.uint8), "reward": np.zeros(n)}'


def test_a_deque_of_objects_is_left(patched):
    source = "from collections import deque\nframes = deque(maxlen=9)\nframes.append(Step(frame))  # here\n"
    assert "inside objects" in patched(source, Cure(verdicts.COMPACT_BUFFER, arrays=(tensors(EACH, (".", "frame")),)))


def test_a_model_of_stable_baselines_is_given_the_buffer_in_the_calls_own_layout(patched):
    source = """
        from stable_baselines3 import DQN
        model = DQN(
            "CnnPolicy",
            env,
        )
        model.learn(10**6)  # here
    """
    patched(source, FRAMES, path=(Link("model.replay_buffer"),))
    assert "    env,\n    replay_buffer_class=caulk.rl.SB3ReplayBuffer,\n)" in patched.texts["train.py"]


SIMULATION = """
import gymnasium as gym
env = gym.make("Ant-v5", render_mode=None)
observation, _ = env.reset()  # here
"""


def test_a_librarys_env_is_recycled(patched):
    assert patched(SIMULATION, Cure(verdicts.RECYCLE_ENV))[1] == (
        'env = caulk.rl.RecycledEnv(lambda: gym.make("Ant-v5", render_mode=None), max_growth="64MB")'
    )


@pytest.mark.parametrize("use", ["env.unwrapped.data.qpos", "env.physics"])
def test_an_env_that_the_program_reaches_into_is_left(patched, use):
    assert "train.py:4 reaches into the env" in patched(f"{SIMULATION}print({use})\n", Cure(verdicts.RECYCLE_ENV))


def test_a_shadowed_import_is_removed_beside_the_findings(patched):
    source = "from sbx import SAC, CrossQ\nfrom sb3_contrib import CrossQ\nkept.append(SAC(CrossQ))  # here\n"
    assert patched(source, None) == ["from sbx import SAC"]
    assert patched.account == "The fix depends on what your program needs, so it is yours to make."
