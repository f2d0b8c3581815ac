"""What the manual's snippets take for granted: the parts of their reader's own program."""

import time
from pathlib import Path

import gymnasium as gym
import numpy as np

__all__ = [
    "agent",
    "collect",
    "learn",
    "make_env",
    "save_checkpoint",
    "train",
    "train_one_episode",
    "train_step",
    "value",
]


class Agent:
    def __init__(self):
        self.history = [np.ones(1_000_000)]

    def act(self, obs):
        return int(obs[2] > 0)


def make_env():
    return gym.make("CartPole-v1")


def collect(env):
    """The observations of one episode."""
    observations, has_ended = [env.reset()[0]], False
    while not has_ended:
        obs, _, terminated, truncated, _ = env.step(agent.act(observations[-1]))
        observations.append(obs)
        has_ended = terminated or truncated
    return np.stack(observations)


def value(obs):
    return np.abs(obs).sum(axis=-1)


def learn(batch):
    return value(getattr(batch, "obs", batch)).mean()


def train_one_episode():
    learn(collect(_env))


def train(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        train_one_episode()


def train_step():
    value(np.ones((128, 64, 4)))


def save_checkpoint():
    Path("checkpoint").touch()


agent, _env = Agent(), make_env()
