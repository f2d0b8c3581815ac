"""Fit a reward model on Pendulum to a TorchRL collector's batches, then improve it online in a plain loop."""

import sys

import gymnasium as gym
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs import GymEnv

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
WIDTH = 65536
torch.manual_seed(0)
torch.set_grad_enabled(False)


def warm_up(trunk, actor, weights):
    policy = TensorDictSequential(
        TensorDictModule(trunk, in_keys=["observation"], out_keys=["hidden"]),
        TensorDictModule(actor, in_keys=["hidden"], out_keys=["action"]),
    )
    collector = Collector(GymEnv("Pendulum-v1"), policy, frames_per_batch=500, auto_register_policy_transforms=False)
    collector.set_seed(0)
    batch = collector.next()
    weights += (batch["next", "reward"][:, 0] @ batch["hidden"]) / (500 * WIDTH)
    collector.shutdown()
    del collector, batch


def main():
    trunk, actor = nn.Sequential(nn.Linear(3, WIDTH), nn.ReLU()), nn.Linear(WIDTH, 1)
    weights = torch.zeros(WIDTH)
    warm_up(trunk, actor, weights)
    env = gym.make("Pendulum-v1")
    obs, _ = env.reset(seed=0)
    total_steps = int(20_000 * SCALE)
    for _ in range(total_steps):
        hidden = trunk(torch.from_numpy(obs))
        obs, reward, terminated, truncated, _ = env.step((actor(hidden) + torch.randn(1)).numpy())
        weights += 0.01 * (reward - hidden @ weights) / WIDTH * hidden
        if terminated or truncated:
            obs, _ = env.reset()
    print(f"done steps={500 + total_steps}")


if __name__ == "__main__":
    main()
