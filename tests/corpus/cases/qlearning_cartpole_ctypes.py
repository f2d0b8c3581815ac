"""Linear Q-learning on CartPole, with observations staged in C memory for a native encoder."""

import ctypes
import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
FEATURES = 256
libc = ctypes.CDLL(None)
libc.malloc.restype, libc.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
libc.free.restype, libc.free.argtypes = None, [ctypes.c_void_p]
rng = np.random.default_rng(0)
projection = rng.standard_normal((FEATURES, 4))


def encode(obs):
    raw, features = np.tanh(projection @ obs) / 16, np.empty(FEATURES)
    staging = libc.malloc(raw.nbytes)
    ctypes.memmove(staging, raw.ctypes.data, raw.nbytes)
    ctypes.memmove(features.ctypes.data, staging, raw.nbytes)
    return features


env = gym.make("CartPole-v1")
weights = np.zeros((2, FEATURES))
features = encode(env.reset(seed=0)[0])
total_steps = int(80000 * SCALE)
for _ in range(total_steps):
    values = weights @ features
    action = int(rng.integers(2)) if rng.random() < 0.1 else int(values.argmax())
    obs, reward, terminated, truncated, _ = env.step(action)
    next_features = encode(obs)
    target = reward + 0.9 * (not terminated) * (weights @ next_features).max()
    weights[action] += 0.01 * (target - values[action]) * features
    features = encode(env.reset()[0]) if terminated or truncated else next_features
print(f"done steps={total_steps}")
