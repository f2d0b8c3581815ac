"""REINFORCE on CartPole with a compiled policy whose softmax temperature is lowered as it learns."""

import sys

import gymnasium as gym
import numpy as np
import torch
import torch._dynamo
from torch import nn

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
HORIZON = 400
torch.manual_seed(0)
torch._dynamo.config.recompile_limit = 4096
torch._dynamo.config.accumulated_recompile_limit = 4096


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2))
        self.updates = 0

    def forward(self, obs):
        temperature = 1 + 2 / (1 + self.updates)
        return torch.log_softmax(self.net(obs) / temperature, -1)


rng = np.random.default_rng(0)
env, policy = gym.make("CartPole-v1"), Policy()
act = torch.compile(policy, backend="aot_eager")
optimizer = torch.optim.Adam(policy.parameters(), lr=1e-3)
obs, _ = env.reset(seed=0)
updates = int(40 * SCALE)
for _ in range(updates):
    states, actions, alive = [], [], []
    for _ in range(HORIZON):
        with torch.no_grad():
            logp = act(torch.from_numpy(obs))
        states.append(obs)
        actions.append(int(np.argmax(logp.numpy() + rng.gumbel(size=2))))
        obs, _, terminated, truncated, _ = env.step(actions[-1])
        alive.append(not terminated)
        if terminated or truncated:
            obs, _ = env.reset()
    returns, running = np.zeros(HORIZON), 0.0
    for t in reversed(range(HORIZON)):
        returns[t] = running = 1 + 0.98 * alive[t] * running
    chosen = policy(torch.from_numpy(np.array(states)))[range(HORIZON), actions]
    optimizer.zero_grad()
    (-chosen * torch.from_numpy(returns - returns.mean())).mean().backward()
    optimizer.step()
    policy.updates += 1
print(f"done steps={updates * HORIZON}")
