"""Tabular Q-learning on FrozenLake, with a learning curve."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
rng = np.random.default_rng(0)
env = gym.make("FrozenLake-v1")
q = np.full((16, 4), 0.5)
returns, steps = [], 0
env.reset(seed=0)

for episode in range(int(6500 * SCALE)):
    state, _ = env.reset()
    total, done = 0.0, False
    while not done:
        action = int(rng.integers(4)) if rng.random() < 0.1 else int(q[state].argmax())
        next_state, reward, terminated, truncated, _ = env.step(action)
        q[state, action] += 0.1 * (reward + 0.99 * (not terminated) * q[next_state].max() - q[state, action])
        state, total, done, steps = next_state, total + reward, terminated or truncated, steps + 1
    returns.append(total)
    if episode % 2000 == 0:
        print(f"steps={steps} return={np.mean(returns[-100:]):.2f}")
print(f"done steps={steps}")
