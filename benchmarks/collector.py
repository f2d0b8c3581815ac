"""caulk.rl.Collector beside TorchRL's Collector and a bare loop, with one torch policy, in alternating batches."""

import statistics
import time

import gymnasium as gym
import numpy as np
import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector as TorchRLCollector
from torchrl.envs import GymWrapper

from caulk.rl import Collector

STEPS, ROUNDS = 250, 40
ENVS = {"CartPole-v1": 1, "HalfCheetah-v5": 1, "8 x CartPole-v1": 8}


def make(name, count):
    if count == 1:
        return gym.make(name)
    return gym.make_vec(name.split()[-1], count, "sync", {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP})


class Policy(torch.nn.Module):
    def __init__(self, env):
        super().__init__()
        self.is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
        sizes = env.observation_space.shape[0], env.action_space.n if self.is_discrete else env.action_space.shape[0]
        self.net = torch.nn.Sequential(torch.nn.Linear(sizes[0], 64), torch.nn.Tanh(), torch.nn.Linear(64, sizes[1]))

    def forward(self, obs):
        values = self.net(obs.float())
        return values.argmax(-1) if self.is_discrete else values.tanh()


def bare_loop(env, policy, count):
    """What one would write by hand, into arrays that are allocated once."""
    obs = env.reset(seed=0)[0]
    observations, following = np.zeros((2, STEPS, *obs.shape), obs.dtype)
    actions = np.zeros((STEPS, *env.action_space.shape), env.action_space.dtype)
    rewards, (terminations, truncations) = np.zeros((STEPS, count), np.float32), np.zeros((2, STEPS, count), bool)
    while True:
        with torch.no_grad():
            for step in range(STEPS):
                observations[step] = obs
                if count == 1:
                    action = actions[step] = policy(torch.from_numpy(obs[None])).numpy()[0]
                else:
                    action = actions[step] = policy(torch.from_numpy(obs)).numpy()
                obs, rewards[step], terminated, truncated, info = env.step(action)
                following[step], terminations[step], truncations[step] = obs, terminated, truncated
                if count == 1 and (terminated or truncated):
                    obs = env.reset()[0]
                elif "final_obs" in info:
                    for number in np.flatnonzero(info["_final_obs"]):
                        following[step, number] = info["final_obs"][number]
        yield


def main():
    torch.set_num_threads(1)
    print("| Env | Steps a second | Time against a bare loop | Time against TorchRL |\n|---|---|---|---|")
    for name, count in ENVS.items():
        torch.manual_seed(0)
        policy = Policy(gym.make(name.split()[-1]))
        wrapped = GymWrapper(make(name, count), categorical_action_encoding=True)
        module = TensorDictModule(policy, ["observation"], ["action"])
        runs = {
            "caulk": Collector(make(name, count), policy, STEPS, output="torch", reuse=True, seed=0),
            "bare": bare_loop(make(name, count), policy, count),
            "torchrl": iter(TorchRLCollector(wrapped, module, frames_per_batch=STEPS * count, return_same_td=True)),
        }
        seconds = {key: [] for key in runs}
        for turn in range(ROUNDS + 1):
            for key in ("caulk", "bare", "torchrl") if turn % 2 else ("bare", "caulk", "torchrl"):
                began = time.process_time()
                next(runs[key])
                seconds[key] += [time.process_time() - began] * (turn > 0)
        cells = []
        for other in ("bare", "torchrl"):
            ratios = [ours / theirs for ours, theirs in zip(seconds["caulk"], seconds[other], strict=True)]
            low, middle, high = statistics.quantiles(ratios)
            cells.append(f"{middle:.3f}x ({low:.2f} to {high:.2f})")
        print(
            f"| {name} | {STEPS * count / statistics.median(seconds['caulk']):,.0f} | {' | '.join(cells)} |", flush=True
        )


if __name__ == "__main__":
    main()
