"""Made-up games, and a plain buffer to compare with. They use no random generator, so their data never changes."""

import hashlib
from collections import deque

import numpy as np


def noise(seed, shape, dtype=np.uint8):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(hashlib.shake_128(repr(seed).encode()).digest(size), dtype).reshape(shape).copy()


def picture(time, side=24, colours=()):
    """A fixed background, a sprite that moves, and now and then a still or a flash."""
    time -= time % 11 == 0
    frame = np.resize(noise("background", (7,)) // 4, (side, side, *colours))
    frame[time % (side - 2) :][:3, time * 5 % (side - 2) :][:, :3] = 200 + time % 5
    return frame + np.uint8(time % 37 == 0)


def _waves(time):
    """A busy background, with a band that changes at every step: half of it one colour, half a pattern."""
    frame = np.tile(noise("sea", (16, 64)) // 8, (4, 1))
    frame[20:32], frame[40:44] = np.resize(noise(time, (5,)), (12, 64)), time % 256
    return frame


def _stack(time, start, axis, frame=picture, join=np.stack):
    return join([frame(max(earlier, start)) for earlier in range(time - 3, time + 1)], axis)


# (time, the time at which the episode began) -> observation
GAMES = {
    "stack first": lambda time, start: _stack(time, start, 0),
    "stack last": lambda time, start: _stack(time, start, -1),
    "stack side by side": lambda time, start: _stack(time, start, -1, join=np.concatenate),
    "colour stack": lambda time, start: _stack(time, start, -1, lambda t: picture(t, colours=(3,)), np.concatenate),
    "stack of stacks": lambda time, start: _stack(time, start, 0, lambda t: _stack(t, start, 0)),
    "stacks on both axes": lambda time, start: _stack(time, start, 0, lambda t: _stack(t, start, -1)),
    "float bytes": lambda time, start: _stack(time, start, 0) / np.float32(255),
    "centred doubles": lambda time, start: _stack(time, start, -1) / 127.5 - 1,
    "halves": lambda time, start: _stack(time, start, 0).astype(np.float16),
    "sometimes bytes": lambda time, start: noise(time, (24, 24), "f4") if time % 7 > 4 else picture(time).astype("f4"),
    "noise stack": lambda time, start: _stack(time, start, 0, lambda t: noise(t, (24, 24))),
    "large picture": lambda time, start: picture(time, 70, (3,)),
    "waves": lambda time, start: _waves(time),
    "strided": lambda time, start: picture(time, 40).T[::-1, ::2],
    "vector": lambda time, start: noise(time, (17,), np.float64),  # any bit pattern, NaNs too
    "tiny vector": lambda time, start: noise(time, (3,), np.float32),
    "scalar": lambda time, start: np.int64(time),
    "dict": lambda time, start: {
        "pixels": _stack(time, start, -1),
        "body": {"joints": noise(time, (9,), np.float32), "alive": np.bool_(time % 2)},
    },
}


def tree_map(function, *trees):
    if isinstance(trees[0], dict):
        assert all(tree.keys() == trees[0].keys() for tree in trees)
        return {key: tree_map(function, *(tree[key] for tree in trees)) for key in trees[0]}
    return function(*trees)


def stacked(trees):
    return tree_map(lambda *arrays: np.stack(arrays), *trees)


def assert_same_bits(actual, expected):
    def check(actual, expected):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert actual.tobytes() == expected.tobytes()

    tree_map(check, actual, expected)


def assert_same_batch(actual, expected):
    assert_same_bits(actual._asdict(), expected._asdict())


class Play:
    """Envs that play one of the games. Each step gives, for each env, the arguments of `add`."""

    def __init__(self, game, n_envs=1, extras=False):
        self.observe, self.extras = GAMES[game], extras
        self.times = [1000 * env for env in range(n_envs)]
        self.starts = list(self.times)

    def step(self, endings=None):
        """An ending is "terminated", "truncated" or None; "jump" breaks the chain of observations unannounced."""
        rows = []
        for env, time in enumerate(self.times):
            ending = endings[env] if endings else {0: "terminated", 23: "truncated"}.get((time + 1) % 53)
            row = {
                "obs": self.observe(time, self.starts[env]),
                "action": np.int64(time % 6),
                "reward": np.float32(time % 13 / 7 - 1),
                "next_obs": self.observe(time + 1, self.starts[env]),
                "terminated": np.bool_(ending == "terminated"),
                "truncated": np.bool_(ending == "truncated"),
            }
            if self.extras:
                row["extras"] = {"state": noise(time, (160,), np.float32), "log": {"step": np.int32(time)}}
            rows.append(row)
            self.times[env] += 5 if ending else 1
            if ending:
                self.starts[env] = self.times[env]
        return rows

    def fill(self, buffer, steps, *others):
        for _ in range(steps):
            rows = self.step()
            buffer.add(**(stacked(rows) if len(rows) > 1 else rows[0]))
            for other in others:
                other.add(rows)
        return buffer


class Reference:
    """Keeps every transition whole, and works out each answer in the most obvious way."""

    def __init__(self, capacity, n_envs=1):
        self.steps, self.n_envs, self.dropped = deque(), n_envs, 0
        self.most = -(-capacity // n_envs)

    def add(self, rows):
        firsts = [self.ended(row) for row in self.steps[-1]] if self.steps else [True] * self.n_envs
        self.steps.append([{"extras": {}, **row, "first": first} for row, first in zip(rows, firsts, strict=True)])
        if len(self.steps) > self.most:
            self.steps.popleft()
            self.dropped += self.n_envs

    @staticmethod
    def ended(row):
        return bool(row["terminated"] or row["truncated"])

    @property
    def indices(self):
        return range(self.dropped, self.dropped + len(self.steps) * self.n_envs)

    def row(self, index):
        assert index in self.indices
        step, env = divmod(index - self.dropped, self.n_envs)
        return self.steps[step][env]

    def transition(self, index, n_step, gamma):
        rows = [self.row(index)]
        while len(rows) < n_step and not self.ended(rows[-1]) and index + len(rows) * self.n_envs in self.indices:
            rows.append(self.row(index + len(rows) * self.n_envs))
        return {
            **rows[0],
            **{name: rows[-1][name] for name in ("next_obs", "terminated", "truncated")},
            "reward": sum(float(row["reward"]) * gamma**ahead for ahead, row in enumerate(rows)),
            "discount": 0.0 if rows[-1]["terminated"] else gamma ** len(rows),
        }

    def check(self, batch, n_step=1, gamma=0.99):
        expected = stacked([self.transition(index, n_step, gamma) for index in batch.index.ravel().tolist()])
        expected = tree_map(lambda array: array.reshape(batch.index.shape + array.shape[1:]), expected)
        for name in "reward", "discount":
            rounded = expected.pop(name).astype(np.float32)
            np.testing.assert_allclose(getattr(batch, name), rounded, rtol=0, atol=0 if n_step == 1 else 1e-6)
        assert_same_bits({name: getattr(batch, name) for name in expected}, expected)
