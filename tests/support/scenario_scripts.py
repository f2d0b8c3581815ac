"""The Python program of a scenario. A generated record takes its lines from it, and a live test runs it.

It leaves out what a program cannot choose: slack, the drift of its speed, and the cost of imports and censuses. Its
malloc keeps all that was freed if the scenario's keeps any, and otherwise gives back each block of 16 kB or more.
"""

from scenarios import ARRAY, DEQUE, DICT, LIST, NATIVE, ROLLOUT

_HEAD = """\
import collections, ctypes, math, mmap, random, time
import gymnasium
import numpy as np

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
libc.mallopt(M_TRIM_THRESHOLD, {trim_threshold})
libc.mallopt(M_MMAP_THRESHOLD, {mmap_threshold})
random.seed({seed})

class Env(gymnasium.Env):
    def reset(self, seed=None, options=None):
        self.age = 0
        return 0, {{}}

    def step(self, action):
        self.age += 1
        return 0, 0.0, self.age == {episode_steps}, False, {{}}

def workspace(size):
    block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    np.frombuffer(block, np.uint8)[::4096] = 1
    return block
"""
_TEMPORARY_SECONDS = 0.13  # between two chances of one


class Script:
    """Its text, and the number of the line at which each part allocates."""

    def __init__(self, scenario):
        self.scenario, self.line_of = scenario, {}
        trim_threshold, mmap_threshold = (2**31 - 1, 32 << 20) if scenario.kept_share else (128 << 10, 16_000)
        head = _HEAD.format(**vars(scenario), trim_threshold=trim_threshold, mmap_threshold=mmap_threshold)
        self.lines = head.splitlines()
        self._add_globals()
        self._add(0, "def train(trial):")
        self._add_locals()
        self._add(1, f"for step in range(1, {scenario.trial_steps + 1}):")
        self._add(2, f"total = trial * {scenario.trial_steps} + step")
        self._add(2, "if env.step(0)[2]: env.reset()")
        self._add_leak()
        self._add_buffers()
        self._add_noise()
        self._add(2, f"time.sleep(max(0, began + total / {scenario.steps_a_second} - time.monotonic()))")
        self._add(0, "began = time.monotonic()")
        self._add(0, f"for trial in range({scenario.trials}): train(trial)", "trial")

    @property
    def text(self):
        return "\n".join(self.lines) + "\n"

    def _add(self, depth, text, part=None):
        self.lines.append("    " * depth + text)
        if part:
            self.line_of[part] = len(self.lines)

    def _add_leak_holder(self, depth):
        leak = self.scenario.leak
        if leak and leak.where in (LIST, DICT) and leak.is_global == (depth == 0):
            self._add(depth, f"{leak.variable} = {'[]' if leak.where == LIST else '{}'}")

    def _add_globals(self):
        self._add_leak_holder(0)
        if self.scenario.warm_up:
            self._add(0, "kernels, warmed = {}, 0")
        if self.scenario.sawtooth:
            self._add(0, f"ROUND_ENDS = set({self.scenario.round_ends()})")

    def _add_locals(self):
        scenario, filling = self.scenario, self.scenario.filling
        names = ["warmed", *(f"weights_{number}" for number in range(len(scenario.jumps)))]
        self._add(1, f"global {', '.join(names)}")
        self._add(1, "env = Env()")
        self._add(1, "env.reset()")
        self._add_leak_holder(1)
        if filling and filling.where == DEQUE:
            self._add(1, f"replay = collections.deque(maxlen={filling.capacity})")
        if filling and filling.where == ARRAY:
            self._add(1, f"replay = np.empty(({filling.capacity}, {filling.item_bytes}), np.uint8)", "filling")
        if scenario.sawtooth:
            self._add(1, "rollout, best = [], 0")

    def _add_leak(self):
        if not (leak := self.scenario.leak):
            return
        in_trial = "" if leak.trial is None else f" and trial == {leak.trial}"
        self._add(2, f"if step > {leak.onset} and step % {leak.every} == 0{in_trial}:")
        item = _item(leak.item_bytes)
        statements = {
            LIST: f"history.append({item})",
            DICT: f"table[total] = {item}",
            ROLLOUT: f"rollout.insert(best, {item}); best += 1",
            NATIVE: _malloc(leak.item_bytes),
        }
        self._add(3, statements[leak.where], "leak")

    def _add_buffers(self):
        leak, filling, tooth = self.scenario.leak, self.scenario.filling, self.scenario.sawtooth
        if filling:
            self._add(2, f"if step % {filling.every} == 0:")
            if filling.where == DEQUE:
                self._add(3, f"replay.append({_item(filling.item_bytes)})", "filling")
            else:
                self._add(3, f"replay[(step // {filling.every} - 1) % {filling.capacity}] = 1")
        if tooth:
            self._add(2, f"if step % {tooth.every} == 0:")
            self._add(3, f"rollout.append({_item(tooth.item_bytes)})", "sawtooth")
            self._add(2, "if step in ROUND_ENDS:")
            self._add(3, "del rollout[best:]" if leak and leak.where == ROLLOUT else "rollout.clear()", "emptying")

    def _add_noise(self):
        scenario, warm_up, temporaries = self.scenario, self.scenario.warm_up, self.scenario.temporaries
        if warm_up:
            due = f"int({warm_up.bytes // warm_up.item_bytes} * (1 - math.exp(-total / {warm_up.steps})))"
            self._add(2, f"for _ in range({due} - warmed):")
            held, unheld = f"kernels[warmed] = {_item(warm_up.item_bytes)}", _malloc(warm_up.item_bytes)
            self._add(3, held if warm_up.is_held else unheld, "warm-up")
            self._add(3, "warmed += 1")
        for number, jump in enumerate(scenario.jumps):
            self._add(2, f"if total == {jump.step}:")
            held = f"weights_{number} = {_item(jump.bytes)}"
            self._add(3, held if jump.is_held else _malloc(jump.bytes), f"jump {number}")
        if temporaries:
            self._add(2, f"if step % {max(1, round(_TEMPORARY_SECONDS * scenario.steps_a_second))} == 0:")
            self._add(3, "batch = None")
            self._add(3, f"if random.random() < {temporaries.share}:")
            self._add(4, f"batch = workspace(int({temporaries.bytes} * random.uniform(0.5, 1)))", "temporaries")
            if not temporaries.span_steps:
                self._add(4, f"time.sleep({0.7 * _TEMPORARY_SECONDS:.3f})")
                self._add(4, "batch = None")


def _item(size):
    return f"np.ones({size}, np.uint8)"


def _malloc(size):
    return f"ctypes.memset(libc.malloc({size}), 1, {size})"
