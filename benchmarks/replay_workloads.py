"""Random play of the benchmark's envs, as Stable-Baselines3 hands it to a buffer, and the buffers to compare."""

import os
import pickle

import gymnasium as gym
import lz4.frame
import numpy as np

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

ATARI = ("Pong", "Breakout", "Seaquest", "MsPacman")
# name -> transitions, batch size
WORKLOADS = {
    **dict.fromkeys(ATARI, (10_000, 32)),
    "FlappyBird": (10_000, 32),
    "FlappyBird-RGB": (1000, 32),
    "noise": (10_000, 32),
    "CartPole": (100_000, 256),
    "HalfCheetah": (100_000, 256),
    "Humanoid": (30_000, 256),
}


def flappy_bird():
    import flappy_bird_gymnasium  # noqa: F401

    env = gym.make("FlappyBird-v0", render_mode="rgb_array", use_lidar=False, disable_env_checker=True)
    return gym.wrappers.AddRenderObservation(env)


def noise():
    random, space = np.random.default_rng(0), gym.spaces.Box(0, 255, (84, 84, 1), np.uint8)
    return gym.wrappers.TransformObservation(
        gym.make("Acrobot-v1"), lambda _: random.integers(0, 256, space.shape, np.uint8), space
    )


def make_env(name):
    import ale_py  # noqa: F401
    from stable_baselines3.common.atari_wrappers import WarpFrame
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecTransposeImage

    if name == "FlappyBird-RGB":
        return VecTransposeImage(make_vec_env(flappy_bird, seed=0))
    if name in ATARI:
        env = make_atari_env(f"{name}NoFrameskip-v4", seed=0)
    elif name in ("FlappyBird", "noise"):
        env = make_vec_env(noise if name == "noise" else lambda: WarpFrame(flappy_bird()), seed=0)
    else:
        return make_vec_env(f"{name}-v1" if name == "CartPole" else f"{name}-v5", seed=0)
    return VecTransposeImage(VecFrameStack(env, 4))


def record(name, path):
    env, random = make_env(name), np.random.default_rng(0)
    env.action_space.seed(0)
    obs = env.reset()
    with lz4.frame.open(path, "wb") as file:
        pickle.dump((env.observation_space, env.action_space), file)
        for _ in range(WORKLOADS[name][0]):
            # A bird that flaps half the time never meets a pipe.
            action = np.array([int(random.random() < 0.08) if "Flappy" in name else env.action_space.sample()])
            following, reward, done, [info] = env.step(action)
            next_obs = info["terminal_observation"][None].astype(obs.dtype) if done[0] else following
            infos = [{"TimeLimit.truncated": info.get("TimeLimit.truncated", False)}]
            pickle.dump((obs.copy(), next_obs.copy(), action, reward, done, infos), file)
            obs = following


def replay(path):
    """The spaces, and then the arguments of each add()."""
    with lz4.frame.open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def sb3(size, observations, actions):
    from stable_baselines3.common.buffers import ReplayBuffer

    return ReplayBuffer(size, observations, actions, "cpu")


def caulk(size, observations, actions):
    from caulk.rl import SB3ReplayBuffer

    return SB3ReplayBuffer(size, observations, actions, "cpu")


def caulk_without_c(size, observations, actions):
    from unittest import mock

    from caulk.rl._buffer import store
    from caulk.rl._buffer.codec import numpy_codec

    class Buffer:
        inner = None

        def add(self, *transition):
            stock, store.codec = store.codec, numpy_codec
            self.inner = self.inner or caulk(size, observations, actions)
            self.inner.add(*transition)
            store.codec = stock

        def sample(self, count):
            with mock.patch.object(store, "codec", numpy_codec):
                return self.inner.sample(count)

    return Buffer()


class Cpprb:
    """With next_of, and stack_compress where there is a stack. That wants the stack on the last axis."""

    def __init__(self, size, observations, actions):
        import cpprb

        self.stacked = len(observations.shape) == 3 and observations.shape[0] == 4
        shape = (*observations.shape[1:], 4) if self.stacked else observations.shape
        fields = {
            "obs": {"shape": shape, "dtype": observations.dtype},
            "act": {"shape": actions.shape or 1, "dtype": actions.dtype},
            "rew": {},
            "done": {},
        }
        self.buffer = cpprb.ReplayBuffer(size, fields, next_of="obs", stack_compress="obs" if self.stacked else None)

    def add(self, obs, next_obs, action, reward, done, infos):
        if self.stacked:
            obs, next_obs = obs.transpose(0, 2, 3, 1), next_obs.transpose(0, 2, 3, 1)
        self.buffer.add(obs=obs, next_obs=next_obs, act=action, rew=reward, done=done)
        if done[0]:
            self.buffer.on_episode_end()

    def sample(self, count):
        return self.buffer.sample(count)


class TorchRL:
    def __init__(self, size, observations, actions):
        from torchrl.data import CompressedListStorage, ReplayBuffer

        self.buffer = ReplayBuffer(storage=CompressedListStorage(size))

    def add(self, obs, next_obs, action, reward, done, infos):
        from tensordict import TensorDict

        self.buffer.add(TensorDict(obs=obs[0], next_obs=next_obs[0], action=action, reward=reward, done=done))

    def sample(self, count):
        return self.buffer.sample(count).contiguous()


BUFFERS = {"SB3": sb3, "caulk": caulk, "caulk-no-C": caulk_without_c, "cpprb": Cpprb, "TorchRL": TorchRL}
