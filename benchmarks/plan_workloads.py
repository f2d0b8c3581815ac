"""Ten jobs of different shapes for benchmarks/plan.py. `python plan_workloads.py NAME` runs one to its end."""

import collections
import random
import sys

import gymnasium as gym
import numpy as np


def play(env, steps):
    obs, _ = env.reset(seed=0)
    for step in range(steps):
        following, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        yield step, obs, reward, following
        obs = env.reset()[0] if terminated or truncated else following


def pong(**options):
    import ale_py

    gym.register_envs(ale_py)
    return gym.make("ALE/Pong-v5", **options)


def sb3_dqn_pong(steps):
    from stable_baselines3 import DQN

    env = gym.wrappers.ResizeObservation(pong(frameskip=1), (48, 48))
    DQN("CnnPolicy", env, buffer_size=steps * 3 // 4, train_freq=64, seed=0).learn(steps)


def sb3_ppo_workers(steps):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    envs = SubprocVecEnv([lambda: gym.make("CartPole-v1")] * 4, start_method="fork")
    PPO("MlpPolicy", envs, n_steps=256, n_epochs=2, seed=0).learn(steps)


def sbx_sac(steps):
    from sbx import SAC

    SAC("MlpPolicy", "HalfCheetah-v5", train_freq=50, policy_kwargs={"net_arch": [64, 64]}, seed=0).learn(steps)


def torchrl_replay(steps):
    import torch
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

    replay, encoder = TensorDictReplayBuffer(storage=LazyTensorStorage(steps // 2), batch_size=64), torch.randn(3000, 4)
    for step, obs, reward, _ in play(gym.make("CartPole-v1"), steps):
        replay.add(TensorDict(features=encoder @ torch.from_numpy(obs), reward=reward))
        if step % 16 == 0:
            replay.sample()


def deque_of_frames(steps):
    replay = collections.deque(maxlen=steps // 2)
    for step, obs, reward, following in play(pong(obs_type="grayscale"), steps):
        replay.append((obs, reward, following))
        if step % 32 == 31:
            np.stack([transition[0] for transition in random.sample(replay, 32)]).mean()


def ring_of_small_tuples(steps):
    replay, capacity = [], steps // 2
    for step, obs, reward, following in play(gym.make("CartPole-v1"), steps):
        if len(replay) < capacity:
            replay.append((obs, reward, following))
        else:
            replay[step % capacity] = (obs, reward, following)


def array_that_stays_part_full(steps):
    replay = np.zeros((3 * steps, 105, 80), np.uint8)
    for step, obs, _, _ in play(pong(obs_type="grayscale"), steps):
        replay[step] = obs[::2, ::2]


def kept_graphs(steps):
    import torch

    net = torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    optimizer, losses = torch.optim.SGD(net.parameters(), 1e-4), []
    for _, obs, reward, _ in play(gym.make("Pendulum-v1"), steps):
        loss = (net(torch.from_numpy(obs)) - float(reward)).square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss)


def rollouts_with_spikes(steps):
    rollout = []
    for _, obs, _, _ in play(pong(), steps):
        rollout.append(obs)
        if len(rollout) == 512:
            np.stack(rollout).astype(np.float32).mean()
            rollout.clear()


class _Tracing(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("Acrobot-v1"))
        self.traces = []

    def step(self, action):
        self.traces.append(np.ones(120))
        return self.env.step(action)


def leaking_workers(steps):
    envs = gym.vector.AsyncVectorEnv([_Tracing] * 3, context="fork")
    envs.reset(seed=0)
    for _ in range(steps // 3):
        envs.step(envs.action_space.sample())
    envs.close()


# Each takes about two minutes on one core.
STEPS = {
    sb3_dqn_pong: 120_000,
    sb3_ppo_workers: 400_000,
    sbx_sac: 200_000,
    torchrl_replay: 250_000,
    deque_of_frames: 160_000,
    ring_of_small_tuples: 5_000_000,
    array_that_stays_part_full: 160_000,
    kept_graphs: 250_000,
    rollouts_with_spikes: 130_000,
    leaking_workers: 750_000,
}

if __name__ == "__main__":
    [job] = [job for job in STEPS if job.__name__ == sys.argv[1]]
    job(STEPS[job])
