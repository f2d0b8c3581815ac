"""One training run that takes turns: it does a fixed amount of work for each line on stdin, and answers with a line."""

import contextlib
import os
import sys

import gymnasium as gym


def take_turn():
    print("turn", flush=True)
    if not sys.stdin.readline():
        sys.exit()


def learn(model, steps):
    def callback(*arguments):
        if model.num_timesteps % steps == 0:
            take_turn()
        return True

    model.learn(10**9, callback=callback)


def dqn():
    from stable_baselines3 import DQN

    learn(DQN("MlpPolicy", "CartPole-v1", learning_starts=100, seed=0, device="cpu"), 400)


def sac():
    from stable_baselines3 import SAC

    learn(SAC("MlpPolicy", "HalfCheetah-v5", learning_starts=100, seed=0, device="cpu"), 16)


def ppo():
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    envs = SubprocVecEnv([lambda: gym.make("CartPole-v1")] * 4, start_method="forkserver")
    learn(PPO("MlpPolicy", envs, n_steps=64, seed=0, device="cpu"), 256)


def crossq():
    from sbx import CrossQ

    networks = {"net_arch": {"pi": [256, 256], "qf": [256, 256]}}
    learn(CrossQ("MlpPolicy", "HalfCheetah-v5", learning_starts=100, policy_kwargs=networks, seed=0), 12)


def torchrl():
    import torch
    from tensordict.nn import TensorDictModule
    from torchrl.collectors import Collector
    from torchrl.envs import GymEnv

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1), torch.nn.Tanh())
    policy = TensorDictModule(network, in_keys=["observation"], out_keys=["action"])
    for _ in Collector(GymEnv("Pendulum-v1"), policy, frames_per_batch=400, total_frames=-1):
        take_turn()


def atari():
    import ale_py
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    gym.register_envs(ale_py)
    envs = VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=0), 4)
    learn(DQN("CnnPolicy", envs, buffer_size=20_000, learning_starts=64, seed=0, device="cpu"), 16)


def bare():
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    while True:
        for step in range(20_000):
            _, _, terminated, truncated, _ = env.step(step % 3 % 2)
            if terminated or truncated:
                env.reset()
        take_turn()


def leak():
    """DQN with a leak in C memory, which makes each census walk the libraries too."""
    import ctypes

    from stable_baselines3 import DQN

    class Leaky(gym.Wrapper):
        def step(self, action):
            ctypes.memset(malloc(5000), 1, 5000)
            return self.env.step(action)

    malloc = ctypes.CDLL(None).malloc
    malloc.restype = ctypes.c_void_p
    learn(DQN("MlpPolicy", Leaky(gym.make("CartPole-v1")), learning_starts=100, seed=0, device="cpu"), 400)


def workers():
    envs = gym.vector.AsyncVectorEnv([lambda: gym.make("CartPole-v1")] * 128)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    with contextlib.closing(envs):
        while True:
            take_turn()
            for _ in range(25):
                envs.step(envs.action_space.sample())


TRAINING = {function.__name__: function for function in (dqn, sac, ppo, crossq, torchrl, atari)}
WORKLOADS = TRAINING | {function.__name__: function for function in (bare, leak, workers)}

if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    WORKLOADS[sys.argv[1]]()
