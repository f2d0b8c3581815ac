"""One-step actor-critic on CartPole in torch."""

import gc
import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
torch.manual_seed(0)
rng = np.random.default_rng(0)
net = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 3))
optimizer = torch.optim.SGD(net.parameters(), lr=1e-3)
env = gym.make("CartPole-v1")
obs, _ = env.reset(seed=0)
total_steps = int(5000 * SCALE)
for step in range(total_steps):
    out = net(torch.from_numpy(obs))
    logp = out[:2].log_softmax(0)
    action = int(np.argmax(logp.detach().numpy() + rng.gumbel(size=2)))
    obs, reward, terminated, truncated, _ = env.step(action)
    with torch.no_grad():
        target = reward + 0.95 * (not terminated) * net(torch.from_numpy(obs))[2]
    error = target - out[2]
    optimizer.zero_grad()
    (error.square() - logp[action] * error.detach()).backward()
    optimizer.step()
    if terminated or truncated:
        obs, _ = env.reset()
    if step % 100 == 0:
        gc.collect()
print(f"done steps={total_steps}")
