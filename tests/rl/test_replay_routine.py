"""The C that adds a routine step in one call, against the general path in Python."""

import contextlib
import gc
import pickle
import warnings

import numpy as np
import pytest
from replay_tools import GAMES, Play, assert_same_batch, noise, stacked
from routine_tools import ODD_VALUES, contents, outcome

from caulk.rl import BudgetError, ReplayBuffer, _c_codec
from caulk.rl._buffer.routine import ALL_EXACT
from caulk.rl._buffer.store import Store


@contextlib.contextmanager
def general_only():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_c_codec, "append", lambda *arguments: False)
        yield


@pytest.fixture
def routine_steps(monkeypatch):
    """The rules of each step that the C has added."""
    append, taken = _c_codec.append, []

    def counting(store, values, rules, also):
        is_added = append(store, values, rules, also)
        taken.extend([rules] * is_added)
        return is_added

    monkeypatch.setattr(_c_codec, "append", counting)
    return taken


def assert_same_either_way(run):
    with general_only():
        expected = run()
    assert run() == expected


OPTIONS = {
    "one env": {},
    "three envs": {"n_envs": 3, "autoreset_mode": "SameStep"},
    "no mode": {"n_envs": 2},
    "priorities": {"alpha": 0.6, "reward_dtype": np.float64},
    "resets": {"n_envs": 2, "alpha": 0.6, "autoreset_mode": "NextStep"},
}


@pytest.mark.filterwarnings("ignore:This buffer")
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("game", ["tiny vector", "vector", "scalar", "stack first", "halves", "dict"])
def test_routine_steps_leave_the_same_bytes_round_the_ring(game, options, routine_steps):
    play = Play(game, options.get("n_envs", 1), extras=game == "dict")
    steps = [stacked(play.step()) if "n_envs" in options else play.step()[0] for _ in range(150)]

    def run():
        buffer, seen = ReplayBuffer(120, seed=0, **options), []
        for number, step in enumerate(steps):
            buffer.add(**step)
            if number == 70:
                buffer.end_episodes()
            if number % 40 == 9:
                batch = buffer.sample(8, n_step=3)
                seen += batch.reward.tobytes(), batch.index.tobytes(), len(buffer), contents(buffer._store)
                if "alpha" in options:
                    buffer.update_priorities(batch.index, np.arange(8.0) + number)
        return seen, contents(buffer._store)

    assert_same_either_way(run)
    assert len(routine_steps) > 75


@pytest.mark.parametrize("n_envs", [None, 1, 2])
@pytest.mark.parametrize("name", ["obs", "action", "reward", "next_obs", "terminated", "truncated"])
def test_any_argument_is_stored_or_refused_as_on_the_general_path(name, n_envs, routine_steps):
    envs = (n_envs,) if n_envs else ()
    step = dict.fromkeys(["obs", "next_obs"], np.ones((*envs, 2), np.float32))
    step |= {"action": np.ones(envs, np.int64), "reward": np.ones(envs), "terminated": np.zeros(envs, bool)}

    def run():
        buffer = ReplayBuffer(7, n_envs=n_envs, autoreset_mode="Disabled")
        buffer.add(**step)
        return [(outcome(buffer.add, **step | {name: value}), contents(buffer._store)) for value in ODD_VALUES]

    assert_same_either_way(run)
    assert set(routine_steps) - {ALL_EXACT}, "no value was taken as it was given"


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f8", ">f4", "c8", "M8[s]", "S4", "U1", "g"])
def test_a_field_of_any_dtype_takes_only_its_own(dtype):
    def run():
        buffer, first = ReplayBuffer(7), np.zeros((), dtype)
        buffer.add(0, first, 0.0, 0, False)
        values = [first, first[()], *ODD_VALUES]
        return [(outcome(buffer.add, 0, value, 0.0, 0, False), contents(buffer._store)) for value in values]

    assert_same_either_way(run)


def test_the_usual_arguments_need_no_work_in_python(monkeypatch):
    buffer, obs = ReplayBuffer(1000), np.zeros(4, np.float32)
    buffer.add(obs, 0, 0.0, obs, False)
    monkeypatch.setattr("caulk.rl._buffer.transitions.leaves_of", None)
    buffer.add(obs, 1, 0.5, obs, True)
    buffer.add(obs, np.int64(2), np.float64(1.5), obs, np.False_, np.True_)
    buffer.add(obs, np.array(3), -2, obs, False, False)
    held = buffer.get()
    assert held.action.tolist() == [0, 1, 2, 3] and held.reward.tolist() == [0, 0.5, 1.5, -2]
    assert held.first.tolist() == [True, False, True, True]


def test_it_copies_an_array_that_the_caller_fills_again(routine_steps):
    buffer, obs, next_obs, action = ReplayBuffer(100), np.zeros(17), np.zeros(17), np.zeros(2)
    for step in range(100):
        obs[:], next_obs[:], action[:] = step, step + 1, -step
        buffer.add(obs, action, 0.0, next_obs, False)
    held = buffer.get()
    assert (held.index == held.obs.T).all() and (held.index + 1 == held.next_obs.T).all()
    assert (-held.index == held.action.T).all() and len(routine_steps) > 50


@pytest.mark.parametrize("spills", [False, True])
def test_the_budget_is_kept_at_the_same_steps(spills, tmp_path, routine_steps):
    def run():
        buffer, sizes = ReplayBuffer(900, max_bytes=70_000, spill_dir=tmp_path if spills else None), []
        with contextlib.suppress(BudgetError):
            for step in range(1200):  # the first 300 repeat, so that no forecast refuses it early
                buffer.add(noise(max(step, 300), (200,)), 0, 0.0, noise(max(step + 1, 300), (200,)), False)
                sizes.append(buffer.nbytes)
        assert max(sizes) <= 70_000 and (len(sizes) == 1200) == spills
        return sizes, contents(buffer._store)

    assert_same_either_way(run)
    assert len(routine_steps) > 200


def test_a_pickle_that_has_begun_does_not_see_a_routine_step():
    buffer = Play("tiny vector").fill(ReplayBuffer(10), 30)
    before, state = buffer.get(), buffer.__getstate__()
    Play("tiny vector").fill(buffer, 5)
    copy = ReplayBuffer.__new__(ReplayBuffer)
    copy.__setstate__(pickle.loads(pickle.dumps(state)))
    assert_same_batch(copy.get(), before)


def test_code_that_a_collection_runs_inside_the_encoder_can_save_but_not_add():
    steps = [Play("waves").step()[0] | {"next_obs": GAMES["waves"](time, 0)} for time in range(60)]
    buffer, twin, states, refusals = ReplayBuffer(1000), ReplayBuffer(1000), [], []

    def on_collection(phase, info):
        if phase == "start" and buffer._store._is_unfinished:
            states.append(buffer.__getstate__())
            refusals.append(outcome(buffer.add, **steps[0]))

    for step in steps:
        twin.add(**step)
    for step in steps[:40]:
        buffer.add(**step)
    thresholds = gc.get_threshold()
    gc.callbacks.append(on_collection)
    gc.set_threshold(1)
    try:
        for step in steps[40:]:
            buffer.add(**step)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(on_collection)
    assert_same_batch(buffer.get(), twin.get())
    assert refusals and all("It can save the buffer" in refusal[0] for refusal in refusals)
    for state in states[:: len(states) // 5 + 1]:
        copy = ReplayBuffer.__new__(ReplayBuffer)
        copy.__setstate__(pickle.loads(pickle.dumps(state)))
        assert copy.get().next_obs.tobytes() == twin.get(np.arange(len(copy))).next_obs.tobytes()


def test_extend_and_clear_end_what_was_routine():
    steps = [Play("vector").step()[0] | {"next_obs": noise(time, (17,), np.float64)} for time in range(50)]

    def run():
        buffer, seen = ReplayBuffer(64), []
        for _ in range(3):
            for step in steps:
                buffer.add(**step)
            buffer.extend(**stacked(steps[:21]))
            buffer.add(**steps[0])
            seen.append(contents(buffer._store))
            Store.clear(buffer._store)
        return seen

    assert_same_either_way(run)


@pytest.mark.frameworks
@pytest.mark.parametrize("n_envs", [1, 2])
@pytest.mark.parametrize("kind", ["small", "packed", "discrete", "dict"])
def test_the_sb3_buffer_stores_or_refuses_any_argument_as_on_the_general_path(kind, n_envs, routine_steps):
    pytest.importorskip("stable_baselines3")
    import torch
    from gymnasium import spaces

    from caulk.rl import SB3ReplayBuffer

    small, packed = spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (40,))
    space = {"small": small, "packed": packed, "discrete": spaces.Discrete(9), "dict": spaces.Dict(a=small, b=packed)}
    obs = stacked([space[kind].sample() for _ in range(n_envs)])
    step = {"obs": obs, "next_obs": obs, "action": np.ones((n_envs, 2)), "reward": np.ones(n_envs)}
    step |= {"done": np.ones(n_envs, bool), "infos": [{}] * n_envs}

    def run():
        buffer, seen = SB3ReplayBuffer(40, space[kind], small, "cpu", n_envs), []
        for name in "obs", "action", "reward", "done":
            for value in *ODD_VALUES, torch.ones(n_envs), buffer.actions[buffer.pos], buffer.rewards[buffer.pos]:
                seen += outcome(buffer.add, **step | {name: value}), contents(buffer._store)
            buffer.add(**step | {"infos": [{"TimeLimit.truncated": True}] * n_envs})
            buffer.rewards = buffer.rewards.copy()
        buffer.dones.flags.writeable = False
        return seen, outcome(buffer.add, **step)[0]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_same_either_way(run)
    assert set(routine_steps) - {ALL_EXACT} or (kind == "discrete" and routine_steps)
