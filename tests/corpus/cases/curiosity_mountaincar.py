"""Random network distillation on MountainCar, with novelty scaled by its running mean."""

import sys
from collections import deque

import gymnasium as gym
import torch
from torch import nn

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
TOTAL_STEPS = int(15000 * SCALE)
torch.manual_seed(0)
env = gym.make("MountainCar-v0")
env.action_space.seed(0)
target = nn.Linear(2, 16).requires_grad_(False)
predictor = nn.Sequential(nn.Linear(2, 2048), nn.Tanh(), nn.Linear(2048, 16))
optimizer = torch.optim.SGD(predictor.parameters(), lr=1e-3)
novelties = deque(maxlen=50_000)


def novelty(obs):
    return (predictor(obs) - target(obs)).square().mean()


env.reset(seed=0)
pending, scale = [], 1.0
for step in range(TOTAL_STEPS):
    obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
    pending.append(torch.from_numpy(obs))
    bonus = novelty(pending[-1])
    novelties.append(bonus)
    scale += 0.01 * (bonus.item() - scale)
    if len(pending) == 8:
        optimizer.zero_grad()
        novelty(torch.stack(pending)).backward()
        optimizer.step()
        pending.clear()
    if terminated or truncated:
        env.reset()
    if step % 3000 == 0:
        print(f"steps={step} novelty={novelties[-1].item() / scale:.3f}")
print(f"done steps={TOTAL_STEPS}")
