"""Tabular Q-learning on Taxi, publishing value maps for an optional dashboard."""

import os
import queue
import sys
import threading

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


class Dashboard:
    def __init__(self):
        self.outbox = queue.Queue()
        self.enabled = "SHOW_DASHBOARD" in os.environ
        if self.enabled:
            threading.Thread(target=self.draw, daemon=True).start()

    def draw(self):
        while True:
            step, values = self.outbox.get()
            print(f"steps={step} mean_value={values.mean():.2f}")

    def publish(self, step, q):
        self.outbox.put((step, q.max(axis=1)))


rng = np.random.default_rng(0)
env = gym.make(max(name for name in gym.registry if name.startswith("Taxi-")))
dashboard = Dashboard()
q = np.zeros((env.observation_space.n, env.action_space.n))
total_steps = int(130000 * SCALE)
state, _ = env.reset(seed=0)
for step in range(total_steps):
    action = int(rng.integers(6)) if rng.random() < 0.1 else int(q[state].argmax())
    next_state, reward, terminated, truncated, _ = env.step(action)
    q[state, action] += 0.1 * (reward + 0.99 * q[next_state].max() * (not terminated) - q[state, action])
    state = env.reset()[0] if terminated or truncated else next_state
    if step % 10 == 0:
        dashboard.publish(step, q)
print(f"done steps={total_steps}")
