"""Sampling-based control of Pendulum in torch, logging each plan that it carries out."""

import sys

import gymnasium as gym
import torch

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
HORIZON = 40
TOTAL_STEPS = HORIZON * int(800 * SCALE)
torch.manual_seed(0)


class Controller:
    def __init__(self):
        self.chosen = []

    def plan(self, obs):
        plans = torch.rand(1024, HORIZON) * 4 - 2
        cos, sin, speed = torch.from_numpy(obs)
        angle, cost = torch.atan2(sin, cos), 0.0
        for torque in plans.T:
            speed = speed + 0.05 * (15 * angle.sin() + 3 * torque)
            angle = angle + 0.05 * speed
            cost = cost - angle.cos() + 0.01 * speed**2
        best = plans[int(cost.argmin())]
        self.chosen.append(best)
        return best.tolist()


env, controller = gym.make("Pendulum-v1"), Controller()
obs, _ = env.reset(seed=0)
for step in range(TOTAL_STEPS):
    if step % HORIZON == 0:
        torques = controller.plan(obs)
    obs, _, terminated, truncated, _ = env.step([torques[step % HORIZON]])
    if terminated or truncated:
        obs, _ = env.reset()
    if step % 8000 == 0:
        print(f"steps={step} effort={torch.cat(controller.chosen[-5:]).abs().mean():.2f}")
print(f"done steps={TOTAL_STEPS}")
