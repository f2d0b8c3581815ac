"""Scenarios: programs described by what they do with memory, so that the right verdict on each is known.

A program runs one trial or several, each a loop of env steps in a function's frame. Steps are counted within a trial,
unless a field says otherwise.
"""

import math
import random
from dataclasses import dataclass, fields, replace

MB = 1_000_000
LIST, DICT, ROLLOUT, NATIVE = "list", "dict", "rollout", "native"  # where a leak is
DEQUE, ARRAY = "deque", "array"  # what fills

_SMALLEST_ITEM = 400  # bytes


@dataclass(frozen=True)
class Leak:
    where: str
    item_bytes: int
    every: int = 1  # steps between items; the length of an episode, for a leak in chunks
    onset: int = 0
    trial: int | None = None  # the only one that leaks, or None for all
    is_global: bool = False  # a list or dict that outlives the trial

    @property
    def outlives_trial(self):
        return self.is_global or self.where == NATIVE

    @property
    def variable(self):
        return {LIST: "history", DICT: "table", ROLLOUT: "rollout", NATIVE: None}[self.where]

    def items_after(self, steps):
        """How many items a leaking trial has kept after so many steps. It takes a number or an array."""
        return (steps // self.every - self.onset // self.every) * (steps > self.onset)


@dataclass(frozen=True)
class Filling:
    where: str
    item_bytes: int
    capacity: int
    every: int = 1


@dataclass(frozen=True)
class Sawtooth:
    """A list that is emptied at the end of each round."""

    item_bytes: int
    round_steps: int  # on average
    every: int = 1
    spread: float = 0.0  # a round is up to this share longer or shorter
    is_read: bool = False  # the censuses tell of the code that empties it


@dataclass(frozen=True)
class Temporaries:
    bytes: int  # at most; each is at least half of that
    share: float  # of the time
    span_steps: bool = False  # so that censuses see them too


@dataclass(frozen=True)
class WarmUp:
    """Growth that saturates. What is still to come falls by a factor of e in `steps`, counted through the run."""

    bytes: int
    steps: int
    is_held: bool = False

    @property
    def item_bytes(self):
        return self.bytes // 200


@dataclass(frozen=True)
class Jump:
    step: int  # counted through the run
    bytes: int
    is_held: bool = False


@dataclass(frozen=True, repr=False)
class Scenario:
    seed: int  # of its noise
    trial_steps: int
    steps_a_second: float
    trials: int = 1
    episode_steps: int = 20
    leak: Leak | None = None
    filling: Filling | None = None
    sawtooth: Sawtooth | None = None
    temporaries: Temporaries | None = None
    warm_up: WarmUp | None = None
    jumps: tuple[Jump, ...] = ()
    kept_share: float = 0.0  # of what was freed, that malloc does not give back
    slack_share: float = 0.0  # of the heap, that lies free between its blocks
    wander_bytes: int = 0  # how far malloc's free bytes drift up and down
    pace_spread: float = 0.0  # the speed drifts by up to this share
    base_bytes: int = 26 * MB  # after the imports
    import_seconds: float = 0.4
    census_cost: float = 0.008  # seconds, with an empty heap
    sample_bytes: int = 32_000  # between the sampler's samples

    def __repr__(self):
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return f"Scenario({', '.join(f'{field.name}={value!r}' for field, value in values if value != field.default)})"

    @property
    def steps(self):
        return self.trials * self.trial_steps

    @property
    def seconds(self):
        return self.steps / self.steps_a_second

    @property
    def leaked_bytes(self):
        """By the end of the run, or of a trial if that frees them."""
        if not (leak := self.leak):
            return 0
        trials = self.trials if leak.outlives_trial and leak.trial is None else 1
        return trials * leak.items_after(self.trial_steps) * leak.item_bytes

    def round_ends(self):
        """The steps of a trial after which the sawtooth's list is emptied."""
        draws, tooth, ends, end = random.Random(self.seed), self.sawtooth, [], 0
        while tooth:
            end += max(1, round(tooth.round_steps * (1 + tooth.spread * draws.uniform(-1, 1))))
            if end > self.trial_steps:
                break
            ends.append(end)
        return ends

    def longer(self, times):
        """The same program, left to run so many times as long. A sweep goes on with more trials."""
        if self.trials > 1:
            return replace(self, trials=self.trials * times)
        return replace(self, trial_steps=self.trial_steps * times)

    def ingredients(self):
        """The names of what it is made of."""
        leak, filling, tooth = self.leak, self.filling, self.sawtooth
        has = {
            **{f"leak: {where}": leak and leak.where == where for where in (LIST, DICT, ROLLOUT, NATIVE)},
            "leak: in chunks": leak and leak.every == self.episode_steps,
            "leak: late": leak and leak.onset,
            "leak: in the last quarter": leak and leak.onset >= 0.75 * self.trial_steps,
            "leak: in one trial": leak and leak.trial is not None,
            **{f"filling: {where}": filling and filling.where == where for where in (DEQUE, ARRAY)},
            "filling: becomes full": filling and filling.capacity * filling.every < self.trial_steps,
            "sawtooth": tooth,
            "sawtooth: under 8 teeth": tooth and self.trial_steps < 8 * tooth.round_steps,
            "sawtooth: irregular": tooth and tooth.spread,
            "sawtooth: malloc keeps it": tooth and self.kept_share,
            "temporaries": self.temporaries,
            "slack": self.slack_share or self.wander_bytes,
            "warm-up": self.warm_up,
            "jumps: held": any(jump.is_held for jump in self.jumps),
            "jumps: unheld": any(not jump.is_held for jump in self.jumps),
            "sweep": self.trials > 1,
            "length: under 30 s": self.seconds < 30,
            "length: over 15 min": self.seconds > 900,
        }
        return [name for name, value in has.items() if value]


def scenario_of(seed):
    """A random scenario. Half of them leak."""
    draws = _Draws(seed)
    seconds = draws.scale(*draws.choices([(10, 60), (60, 900), (900, 3 * 3600)], [65, 28, 7])[0])
    trials = draws.randint(2, min(6, int(seconds / 4))) if draws.chance(0.2) else 1
    speed = round(draws.scale(100, 10_000))
    steps = int(seconds * speed / trials)
    episode_steps = round(draws.scale(5, min(1000, steps / 50)))
    sawtooth = _sawtooth(draws, steps) if draws.chance(0.45) else None
    return Scenario(
        seed=seed,
        trial_steps=steps,
        steps_a_second=speed,
        trials=trials,
        episode_steps=episode_steps,
        leak=_leak(draws, steps, trials, episode_steps, sawtooth) if draws.chance(0.5) else None,
        filling=_filling(draws, steps) if draws.chance(0.4) else None,
        sawtooth=sawtooth,
        temporaries=_temporaries(draws) if draws.chance(0.4) else None,
        warm_up=_warm_up(draws, steps) if draws.chance(0.4) else None,
        jumps=tuple(_jump(draws, steps * trials) for _ in range(draws.choices(range(4), [60, 22, 11, 7])[0])),
        kept_share=draws.choice([0.0, 0.0, 1.0, 1.0, draws.share(0.2, 0.9)]),
        slack_share=draws.share(0.01, 0.08) if draws.chance(0.3) else 0.0,
        wander_bytes=draws.megabytes(0.5, 12) if draws.chance(0.4) else 0,
        pace_spread=draws.share(0, 0.25),
        base_bytes=draws.megabytes(25, 600),
        import_seconds=round(draws.scale(0.2, 4), 2),
        census_cost=round(draws.scale(0.002, 0.03), 4),
        sample_bytes=round(draws.scale(16_000, 524_000)),
    )


class _Draws(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def scale(self, low, high):
        """A number whose logarithm is uniform."""
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def megabytes(self, low, high):
        return round(self.scale(low, high) * MB)

    def share(self, low, high):
        return round(self.uniform(low, high), 2)


def _items(total_bytes, steps):
    """The size of an item and the steps between two, that come to that total."""
    every = math.ceil(_SMALLEST_ITEM * steps / total_bytes)
    return round(total_bytes * every / steps), every


def _leak(draws, steps, trials, episode_steps, sawtooth):
    where = draws.choice([LIST, LIST, DICT, NATIVE, *([ROLLOUT] * 2 if sawtooth else [])])
    is_late = draws.chance(0.35 if trials == 1 else 0.15)
    onset = int(steps * draws.uniform(0.1, 0.85 if trials == 1 else 0.5)) if is_late else 0
    total = draws.megabytes(16, 2000)
    item_bytes, every = _items(total, steps - onset)
    if draws.chance(0.3):
        item_bytes, every = max(_SMALLEST_ITEM, total * episode_steps // (steps - onset)), episode_steps
    trial = draws.randrange(trials) if trials > 1 and draws.chance(0.6) else None
    return Leak(where, item_bytes, every, onset, trial, is_global=where in (LIST, DICT) and draws.chance(0.4))


def _filling(draws, steps):
    steps_to_fill = steps * draws.scale(0.1, 8)
    item_bytes, every = _items(draws.megabytes(10, 1500), min(steps, steps_to_fill))
    return Filling(draws.choice([DEQUE, ARRAY]), item_bytes, math.ceil(steps_to_fill / every), every)


def _sawtooth(draws, steps):
    round_steps = int(steps / draws.scale(3, min(200, steps / 8)))
    item_bytes, every = _items(draws.megabytes(4, 600), round_steps)
    spread = draws.share(0.1, 0.8) if draws.chance(0.4) else 0.0
    return Sawtooth(item_bytes, round_steps, every, spread, is_read=draws.chance(0.5))


def _temporaries(draws):
    return Temporaries(draws.megabytes(1, 200), draws.share(0.03, 0.6), span_steps=draws.chance(0.3))


def _warm_up(draws, steps):
    return WarmUp(draws.megabytes(3, 200), math.ceil(steps * draws.scale(0.005, 0.08)), is_held=draws.chance(0.3))


def _jump(draws, steps):
    return Jump(draws.randrange(1, steps), draws.megabytes(4, 300), is_held=draws.chance(0.5))
