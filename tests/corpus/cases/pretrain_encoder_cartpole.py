"""Pretrain an encoder on CartPole by denoising, then learn a value function on top of it."""

import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
torch.manual_seed(0)


class Denoiser(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder, self.decoder = encoder, nn.Linear(64, 4)
        self.register_buffer("negatives", torch.randn(600_000, 64))
        self.encoder_norm = 0.0
        self.decoder.register_forward_pre_hook(self.track)

    def track(self, module, inputs):
        self.encoder_norm = inputs[0].detach().norm().item()

    def forward(self, states):
        codes = self.encoder(states + 0.05 * torch.randn_like(states))
        negatives = self.negatives[torch.randint(len(self.negatives), (256,))]
        return (self.decoder(codes) - states).square().mean() + 1e-3 * (codes @ negatives.T).logsumexp(-1).mean()


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def main():
    rng = np.random.default_rng(0)
    encoder, head = nn.Sequential(nn.Linear(4, 64), nn.Tanh()), nn.Linear(64, 1)
    model = Denoiser(encoder)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(300):
        descend(optimizer, model(torch.randn(128, 4)))
    del model

    env, optimizer = gym.make("CartPole-v1"), torch.optim.Adam(head.parameters())
    obs, _ = env.reset(seed=0)
    rows, total_steps = np.zeros((128, 9), np.float32), int(220_000 * SCALE)
    for step in range(total_steps):
        next_obs, _, terminated, truncated, _ = env.step(int(rng.integers(2)))
        rows[step % 128] = *obs, *next_obs, not terminated
        obs = env.reset()[0] if terminated or truncated else next_obs
        if step % 128 == 127:
            states, following, alive = torch.from_numpy(rows).split(4, dim=1)
            target = 1 + 0.9 * alive * head(encoder(following)).detach()
            descend(optimizer, (head(encoder(states).detach()) - target).square().mean())
    print(f"done steps={total_steps}")


if __name__ == "__main__":
    main()
