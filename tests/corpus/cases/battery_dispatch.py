"""Linear Q-learning for a battery that trades against a noisy price forecast."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


class BatteryEnv(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (25,), np.float64)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, capacity=500_000):
        self.capacity = capacity
        self.forecasts = []

    def observe(self):
        forecast = np.sin(np.arange(144) / 23 + self.hour / 4) + 0.1 * self.np_random.standard_normal(144)
        self.forecasts.append(forecast)
        return np.append(forecast[::6], self.charge / self.capacity)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.charge = 0, self.capacity / 2
        return self.observe(), {}

    def step(self, action):
        charge = min(max(self.charge + (action - 1) * 50_000, 0), self.capacity)
        reward = (self.charge - charge) * float(self.forecasts[-1][0]) / self.capacity
        self.hour, self.charge = self.hour + 1, charge
        return self.observe(), reward, False, self.hour == 168, {}


gym.register("Battery-v0", entry_point=BatteryEnv)
rng = np.random.default_rng(0)
env, weights = gym.make("Battery-v0"), np.zeros((3, 25))
obs, _ = env.reset(seed=0)
total_steps = int(85000 * SCALE)
for _ in range(total_steps):
    action = int(rng.integers(3)) if rng.random() < 0.1 else int((weights @ obs).argmax())
    next_obs, reward, _, truncated, _ = env.step(action)
    weights[action] += 1e-3 * (reward + 0.9 * (weights @ next_obs).max() - weights[action] @ obs) * obs
    obs = env.reset()[0] if truncated else next_obs
print(f"done steps={total_steps}")
