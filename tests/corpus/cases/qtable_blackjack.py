"""Monte Carlo control on Blackjack, with a histogram of returns for every state and action."""

import sys
from collections import defaultdict

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
rng = np.random.default_rng(0)
env = gym.make("Blackjack-v1")
SUPPORT = np.linspace(-1, 1, 4001)
table = defaultdict(lambda: np.full((2, len(SUPPORT)), 1e-4))
env.reset(seed=0)
steps = 0

for _ in range(int(24000 * SCALE)):
    state, _ = env.reset()
    visited, done = [], False
    while not done:
        counts = table[state]
        action = int(rng.integers(2)) if rng.random() < 0.3 else int((counts @ SUPPORT / counts.sum(1)).argmax())
        visited.append((state, action))
        state, reward, done, _, _ = env.step(action)
        steps += 1
    for state, action in visited:
        table[state][action, int((reward + 1) * 2000)] += 1
print(f"done steps={steps} states={len(table)}")
