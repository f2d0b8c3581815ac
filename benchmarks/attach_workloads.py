"""Seeded training for attach.py: `attach_workloads.py NAME`. It does not import caulk.

It trains from the same seed again and again until its input ends, and prints a hash of the weights after each round.
"""

import concurrent.futures
import ctypes
import hashlib
import multiprocessing
import os
import select
import signal
import sys
import threading
import time

import gymnasium
import numpy as np

EPISODES = 12


def play(env, seed, act):
    """One episode's observations and actions. `act` gives the chance of pushing right."""
    chance, (observation, _) = np.random.default_rng(seed), env.reset(seed=seed)
    observations, actions, is_over = [], [], False
    while not is_over and len(actions) < 16:
        observations.append(observation)
        actions.append(int(chance.random() < act(observation)))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        is_over = terminated or truncated
    padding = [0] * (16 - len(actions))
    return np.array(observations + [observation] * len(padding)), np.array(actions + padding, np.float32)


def improved(env, weights, seed):
    """The weights after one episode of REINFORCE."""

    def policy(observations):
        return 1 / (1 + np.exp(-(observations * weights).sum(-1)))

    observations, actions = play(env, seed, policy)
    return weights + 0.1 * ((actions - policy(observations))[:, None] * observations).sum(0)


def train(seed=0, improve=improved):
    env, weights = gymnasium.make("CartPole-v1", disable_env_checker=True), np.zeros(4)  # that swallows errors
    for episode in range(EPISODES):
        weights = improve(env, weights, 100 * seed + episode)
    return weights.tobytes()


def threads():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        others = pool.map(train, range(1, 4))
        return train() + b"".join(others)


def workers():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return b"".join(pool.map(train, range(2))) + train(2)


class Timeout(Exception):
    pass


def signals():
    """A timer's handler raises about 200 times a second, and each of its errors must arrive."""
    raised = caught = 0
    is_armed = False

    def on_timer(number, frame):
        nonlocal raised, is_armed
        if is_armed:
            raised, is_armed = raised + 1, False
            raise Timeout("the episode took too long")

    def improve(env, weights, seed):
        nonlocal caught, is_armed
        while True:
            try:
                is_armed = True
                result = improved(env, weights, seed)
                is_armed = False
                return result
            except Timeout:
                caught += 1

    train()  # imports are over before the first error
    signal.signal(signal.SIGALRM, on_timer)
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    weights = b"".join(train(seed, improve) for seed in range(8))
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert raised == caught, f"{raised} errors were raised, and {caught} arrived"
    return weights


def blocked():
    """It spends most of its time in system calls that fail, and are not made again, if anything interrupts them."""
    libc, (reader, writer) = ctypes.CDLL(None), os.pipe()
    room = ctypes.create_string_buffer(64)

    def feed():
        for _ in range(EPISODES):
            time.sleep(0.01)
            os.write(writer, b"x")

    def improve(env, weights, seed):
        assert libc.epoll_wait(nothing.fileno(), room, 1, 3) == 0
        assert libc.usleep(2000) == 0
        assert libc.read(reader, room, 1) == 1
        return improved(env, weights, seed)

    with select.epoll() as nothing:
        feeder = threading.Thread(target=feed)
        feeder.start()
        weights = train(0, improve)
        feeder.join()
    os.close(reader), os.close(writer)
    return weights


def torch():
    import torch

    torch.manual_seed(0)
    env = gymnasium.make("CartPole-v1")
    net = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Dropout(0.1), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for episode in range(EPISODES):
        observations, actions = play(env, episode, lambda seen: net(torch.as_tensor(seen)).sigmoid().item())
        logits = net(torch.as_tensor(observations))[:, 0]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.as_tensor(actions)).backward()
        optimizer.step()
    return b"".join(parameter.detach().numpy().tobytes() for parameter in net.parameters())


def jax():
    """Each round compiles its update afresh."""
    import jax

    @jax.jit
    def update(weights, observations, actions):
        return weights - 0.1 * jax.grad(lambda w: ((jax.nn.sigmoid(observations @ w) - actions) ** 2).sum())(weights)

    env, weights = gymnasium.make("CartPole-v1"), jax.random.normal(jax.random.key(0), (4,))
    for episode in range(EPISODES):
        weights = update(weights, *play(env, episode, lambda seen, w=weights: float(jax.nn.sigmoid(w @ seen))))
    return np.asarray(weights).tobytes()


WORKLOADS = {workload.__name__: workload for workload in (threads, workers, signals, blocked, torch, jax)}

if __name__ == "__main__":
    while not select.select([0], [], [], 0)[0]:
        print(hashlib.sha256(WORKLOADS[sys.argv[1]]()).hexdigest()[:16], flush=True)
