"""Q-learning in a grid world that is rendered now and then for a progress picture."""

import ctypes
import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
SIDE, CELL = 12, 32
libc = ctypes.CDLL(None)
libc.malloc.restype, libc.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
libc.free.argtypes = [ctypes.c_void_p]


class Grid(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    render_mode = "rgb_array"
    observation_space, action_space = gym.spaces.Discrete(SIDE * SIDE), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.column = 0
        return 0, {}

    def step(self, action):
        down, right = ((0, 1), (1, 0), (0, -1), (-1, 0))[action]
        self.row, self.column = min(max(self.row + down, 0), SIDE - 1), min(max(self.column + right, 0), SIDE - 1)
        state = self.row * SIDE + self.column
        return state, -1.0, state == SIDE * SIDE - 1, False, {}

    def render(self):
        size = SIDE * CELL
        surface = libc.malloc(size * size * 4)
        pixels = np.ctypeslib.as_array(ctypes.cast(surface, ctypes.POINTER(ctypes.c_uint8)), (size, size, 4))
        pixels[:] = 255
        pixels[self.row * CELL : (self.row + 1) * CELL, self.column * CELL : (self.column + 1) * CELL, 1:3] = 0
        picture = pixels[..., :3].copy()
        return picture


rng = np.random.default_rng(0)
env, table, trail = gym.wrappers.TimeLimit(Grid(), 300), np.zeros((SIDE * SIDE, 4)), 255
state, _ = env.reset(seed=0)
total_steps = int(850_000 * SCALE)
for step in range(total_steps):
    action = int(rng.integers(4)) if rng.random() < 0.1 else int(table[state].argmax())
    following, reward, terminated, truncated, _ = env.step(action)
    table[state, action] += 0.2 * (reward + (not terminated) * table[following].max() - table[state, action])
    state = env.reset()[0] if terminated or truncated else following
    if step % 2000 == 0:
        trail = np.minimum(trail, env.render())
print(f"done steps={total_steps}")
