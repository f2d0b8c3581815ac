"""Linear Q-learning on Breakout with a preallocated torch replay buffer of channel-last frame stacks."""

import sys
from collections import deque

import ale_py
import gymnasium as gym
import numpy as np
import torch

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
gym.register_envs(ale_py)
torch.manual_seed(0)


class Replay:
    def __init__(self, capacity):
        self.capacity, self.position, self.size = capacity, 0, 0
        self.obs = torch.empty((capacity, 105, 80, 4), dtype=torch.uint8)
        self.next_obs = torch.empty((capacity, 105, 80, 4), dtype=torch.uint8)
        self.actions, self.rewards = torch.zeros(capacity, dtype=torch.long), torch.zeros(capacity)

    def add(self, obs, action, reward, next_obs):
        self.obs[self.position] = obs
        self.next_obs[self.position] = next_obs
        self.actions[self.position], self.rewards[self.position] = action, reward
        self.position, self.size = (self.position + 1) % self.capacity, min(self.size + 1, self.capacity)

    def sample(self, count):
        rows = torch.randint(self.size, (count,))
        return self.obs[rows], self.actions[rows], self.rewards[rows], self.next_obs[rows]


def stack(frames):
    return torch.from_numpy(np.stack(frames, axis=-1))


def learn(weights, obs, actions, rewards, next_obs):
    obs, next_obs = (batch[:, ::3, ::4].flatten(1) / 255 for batch in (obs, next_obs))
    errors = rewards + 0.99 * (next_obs @ weights.T).amax(1) - (obs * weights[actions]).sum(1)
    weights.index_add_(0, actions, 1e-5 * errors[:, None] * obs)


def main():
    rng = np.random.default_rng(0)
    env = gym.make("ALE/Breakout-v5", obs_type="grayscale")
    replay, weights = Replay(12_000), torch.zeros(4, 35 * 20 * 4)
    frames = deque([env.reset(seed=0)[0][::2, ::2]] * 4, maxlen=4)
    obs, total_steps = stack(frames), int(10_000 * SCALE)
    for step in range(total_steps):
        action = int(rng.integers(4))
        frame, reward, terminated, truncated, _ = env.step(action)
        frames.append(frame[::2, ::2])
        next_obs = stack(frames)
        replay.add(obs, action, reward, next_obs)
        obs = next_obs
        if terminated or truncated:
            frames.extend([env.reset()[0][::2, ::2]] * 4)
            obs = stack(frames)
        if step % 16 == 15:
            learn(weights, *replay.sample(16))
    print(f"done steps={total_steps}")


if __name__ == "__main__":
    main()
