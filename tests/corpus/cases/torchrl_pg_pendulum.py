"""Reward-weighted regression on Pendulum with a TorchRL collector."""

import sys

import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs import GymEnv

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
FRAMES = 100 * int(70 * SCALE)
torch.manual_seed(0)


class Explore(nn.Module):
    def forward(self, mean):
        return (mean + 0.3 * torch.randn_like(mean)).clamp(-2, 2)


trunk, head = nn.Sequential(nn.Linear(3, 4096), nn.Tanh()), nn.Linear(4096, 1)
policy = TensorDictSequential(
    TensorDictModule(trunk, in_keys=["observation"], out_keys=["hidden"]),
    TensorDictModule(head, in_keys=["hidden"], out_keys=["mean"]),
    TensorDictModule(Explore(), in_keys=["mean"], out_keys=["action"]),
)
optimizer = torch.optim.Adam(head.parameters(), lr=1e-4)
collector = Collector(GymEnv("Pendulum-v1"), policy, frames_per_batch=100, total_frames=FRAMES)
collector.set_seed(0)
batches = []

for i, batch in enumerate(collector, 1):
    weights = batch["next", "reward"].softmax(0)
    loss = (weights * (head(batch["hidden"]) - batch["action"]).square()).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    batches.append(batch)
    if i % 10 == 0:
        recent = torch.cat([b["next", "reward"] for b in batches[-5:]])
        print(f"steps={i * 100} reward={recent.mean():.2f}")
print(f"done steps={FRAMES}")
collector.shutdown()
