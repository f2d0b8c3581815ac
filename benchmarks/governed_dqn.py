"""One DQN run for benchmarks/governor.py: python governed_dqn.py WORKLOAD CLEANUP STEPS.

It takes a turn of some steps for each line on stdin, and answers with the turn's CPU seconds. At the end it prints its
peak resident bytes and a hash of its weights.
"""

import gc
import hashlib
import random
import sys
import time
from collections import deque

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import caulk

WORKLOAD, CLEANUP, TURN = sys.argv[1], sys.argv[2], int(sys.argv[3])
BATCH = 64


class Episode:
    """With `cycles`, each moment points back at its episode, so a finished one waits for the garbage collector."""

    def __init__(self):
        self.moments = []

    def add(self, obs):
        self.moments.append(Moment(self if WORKLOAD == "cycles" else None, obs))


class Moment:
    def __init__(self, episode, obs):
        self.episode, self.frame = episode, np.full((84, 84, 3), obs[0] > 0, np.uint8)
        self.notes = [[float(value)] for value in obs]


def act(net, obs, history):
    if WORKLOAD == "churn" and random.random() < 0.01:
        # Large temporaries come and go, and a small part of each stays: its hole is just too small for the next.
        for particles in [np.full(24_000, obs[0]) for _ in range(40)]:
            particles.resize(4, refcheck=False)
            history.append(particles)
    return int(net(torch.from_numpy(obs)).argmax())


def learn(net, target, optimizer, replay):
    obs, action, reward, after, done = (
        torch.as_tensor(np.array(part)) for part in zip(*random.sample(replay, BATCH), strict=True)
    )
    with torch.no_grad():
        wanted = reward.float() + 0.99 * ~done * target(after).amax(1)
    loss = nn.functional.huber_loss(net(obs)[torch.arange(BATCH), action], wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train():
    """Yields after each step."""
    env = gym.make("MountainCar-v0")  # episodes of 200 steps
    env = gym.wrappers.TransformObservation(env, lambda obs: np.tile(obs, 2), None)
    target = nn.Sequential(nn.Linear(4, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 3))
    optimizer = torch.optim.Adam(NET.parameters(), lr=1e-3)
    replay, history = deque(maxlen=5000), deque(maxlen=50_000)
    every = {"episode": 1, "five": 5}.get(CLEANUP)
    governor = caulk.Governor() if CLEANUP == "governor" else None
    for number in range(1, sys.maxsize):
        target.load_state_dict(NET.state_dict())
        obs, episode, ended = env.reset(seed=number)[0], Episode(), False
        while not ended:
            with torch.no_grad():
                action = act(NET, obs, history)
            action = random.randrange(3) if random.random() < 0.1 else action
            after, reward, done, truncated, _ = env.step(action)
            replay.append((obs, action, reward, after, done))
            episode.add(after)
            obs, ended = after, done or truncated
            if len(replay) >= BATCH and len(episode.moments) % 2 == 0:
                learn(NET, target, optimizer, replay)
            if governor:
                governor.step()
            yield
        del episode
        if every and number % every == 0:
            gc.collect()


torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)
NET = nn.Sequential(nn.Linear(4, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 3))
if CLEANUP == "governor":
    time.monotonic = time.process_time  # its budget must not grow while the other runs have their turns
steps = train()
next(steps)
print("ready", flush=True)
for _ in sys.stdin:
    began = time.process_time()
    for _ in range(TURN):
        next(steps)
    print(time.process_time() - began, flush=True)
with open("/proc/self/status") as status:
    peak = next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
print(peak, hashlib.sha256(b"".join(part.detach().numpy().tobytes() for part in NET.parameters())).hexdigest())
