"""Fitted Q evaluation on a fixed synthetic data set, with checkpoints held for averaging."""

import copy
import sys

import torch
from torch import nn

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
UPDATES = int(1700 * SCALE)
torch.manual_seed(0)
states = torch.randn(10_001, 16)
rewards = states[:-1, :4].sum(1, keepdim=True)
critic = nn.Sequential(nn.Linear(16, 192), nn.ReLU(), nn.Linear(192, 192), nn.ReLU(), nn.Linear(192, 1))
optimizer = torch.optim.Adam(critic.parameters(), lr=3e-4)
checkpoints = []

for update in range(UPDATES):
    rows = torch.randint(10_000, (64,))
    with torch.no_grad():
        target = rewards[rows] + 0.9 * critic(states[rows + 1])
    loss = nn.functional.mse_loss(critic(states[rows]), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if update % 5 == 0:
        checkpoints.append(copy.deepcopy(critic.state_dict()))
    if update % 1000 == 0:
        print(f"updates={update} loss={loss.item():.3f}")

critic.load_state_dict({key: torch.stack([c[key] for c in checkpoints[-5:]]).mean(0) for key in checkpoints[-1]})
print(f"done updates={UPDATES}")
