"""RecycledEnv on two simulators that leak at each reset: its memory, its episodes, and the time that it adds to a step.

    python benchmarks/recycling.py memory [--only NAME]    # needs mujoco==3.3.4 and pybullet
    python benchmarks/recycling.py steps

It exits 1 if a target is missed.
"""

import argparse
import hashlib
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import numpy as np
import psutil

from caulk.rl import RecycledEnv

MAX_GROWTH = 100_000_000
COMPARED = 5000  # episodes of the plain env, whose resets get slower as MuJoCo leaks
MOST_ADDED = 50  # microseconds in a step with small observations


class Pillars(gym.Env):
    """A ball among pillars that are drawn anew for each episode. MuJoCo 3.3.4 keeps each body that is deleted."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float64)
    SCENE = """<mujoco><worldbody><body><joint name="x" type="slide" axis="1 0 0"/>
        <joint name="y" type="slide" axis="0 1 0"/><geom size=".1"/></body></worldbody>
        <actuator><motor joint="x" gear="50"/><motor joint="y" gear="50"/></actuator></mujoco>"""

    def __init__(self):
        import mujoco

        self.mujoco, self.scene, self.pillars = mujoco, mujoco.MjSpec.from_string(self.SCENE), None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.pillars is not None:
            self.scene.delete(self.pillars)
        self.pillars = self.scene.worldbody.add_body()
        for x, y in self.np_random.uniform(-1, 1, (20, 2)):
            self.pillars.add_geom(size=[0.1, 0, 0], pos=[x, y, 0])
        self.model = self.scene.compile()
        self.data = self.mujoco.MjData(self.model)
        self.data.qpos[:] = self.np_random.uniform(-1, 1, 2)
        return np.concatenate([self.data.qpos, self.data.qvel]), {}

    def step(self, action):
        self.data.ctrl[:] = action
        self.mujoco.mj_step(self.model, self.data)
        return np.concatenate([self.data.qpos, self.data.qvel]), float(self.data.qvel[0]), False, False, {}


class Pebble(gym.Env):
    """A pebble of a new shape for each episode. PyBullet keeps the shape of a body that is removed."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (6,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (3,), np.float64)

    def __init__(self):
        import pybullet
        from pybullet_utils.bullet_client import BulletClient

        self.world, self.body = BulletClient(pybullet.DIRECT), None

    def observe(self):
        return np.array(
            self.world.getBasePositionAndOrientation(self.body)[0] + self.world.getBaseVelocity(self.body)[0]
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.body is not None:
            self.world.removeBody(self.body)
        corners = self.np_random.uniform(-1, 1, (200, 3)).tolist()
        shape = self.world.createCollisionShape(self.world.GEOM_MESH, vertices=corners)
        self.body = self.world.createMultiBody(1, shape, basePosition=corners[0])
        return self.observe(), {}

    def step(self, action):
        self.world.applyExternalForce(self.body, -1, action.tolist(), [0, 0, 0.1], self.world.LINK_FRAME)
        self.world.stepSimulation()
        return self.observe(), 0.0, False, False, {}

    def close(self):
        self.world.disconnect()


class Camera(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.image = self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        return self.image, {}

    def step(self, action):
        return self.image, 0.0, False, False, {}


SIMULATORS = {"MuJoCo": Pillars, "PyBullet": Pebble}
SMALL = {"CartPole": lambda: gym.make("CartPole-v1", max_episode_steps=-1), **SIMULATORS}
IMAGES = {"84 x 84 x 4": lambda: Camera((84, 84, 4)), "480 x 640 x 3": lambda: Camera((480, 640, 3))}


def tree_memory():
    """The proportional set size of this process and all below it."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(process.memory_full_info().pss for process in processes)


def play(name, is_recycled, resets):
    """Gives a hash of the first episodes, the memory after every 100th episode, and the replacements."""
    env = RecycledEnv(SIMULATORS[name], MAX_GROWTH) if is_recycled else SIMULATORS[name]()
    seen, memory = hashlib.sha256(), []
    env.action_space.seed(0)
    for episode in range(resets):
        observations = [env.reset(seed=None if episode else 0)[0]]
        observations += [env.step(env.action_space.sample())[0] for _ in range(2)]
        if episode < COMPARED:
            seen.update(np.array(observations).tobytes())
        if episode % 100 == 99:
            memory.append(tree_memory())
    env.close()
    return seen.hexdigest(), memory, getattr(env, "replacements", 0)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare_memory(names, resets):
    is_met = True
    for name in names or SIMULATORS:
        plain_hash, plain, _ = in_new_process(play, name, False, min(resets, COMPARED))
        hashed, memory, count = in_new_process(play, name, True, resets)
        first, second = max(memory[: len(memory) // 2]), max(memory[len(memory) // 2 :])
        print(
            f"{name}: plain {plain[0] / 1e6:.0f} to {plain[-1] / 1e6:.0f} MB in {min(resets, COMPARED):,} resets; "
            f"recycled {memory[0] / 1e6:.0f} MB at first, then at most {first / 1e6:.0f} and {second / 1e6:.0f} MB in "
            f"the halves of {resets:,}; {count} replacements; same episodes: {hashed == plain_hash}"
        )
        is_met &= hashed == plain_hash and count > 0 and max(memory) - memory[0] < 1.2 * MAX_GROWTH
    return is_met


def microseconds(env, action, steps=100):
    """The median step by the clock, so that one in which another program had the core does not count."""
    env.reset()
    times = [time.perf_counter()]
    for _ in range(steps):
        env.step(action)
        times.append(time.perf_counter())
    return float(np.median(np.diff(times))) * 1e6


def compare_steps(names, rounds=40):
    is_met = True
    gym.logger.min_level = gym.logger.ERROR  # CartPole is stepped past its end
    for name in names or SMALL | IMAGES:
        make = (SMALL | IMAGES)[name]
        plain, recycled, peer = make(), RecycledEnv(make), gym.vector.AsyncVectorEnv([make])
        action = plain.action_space.sample()
        turns = [(plain, action), (recycled, action), (peer, np.array([action]))]
        times = [[microseconds(*turn) for turn in turns] for _ in range(3 + rounds)][3:]
        low, added, high = statistics.quantiles(ours - alone for alone, ours, _ in times)
        by_peer = statistics.median(theirs - alone for alone, _, theirs in times)
        print(
            f"{name}: a step takes {statistics.median(row[0] for row in times):.0f} µs; RecycledEnv adds {added:.0f} "
            f"(quartiles {low:.0f} to {high:.0f}), and AsyncVectorEnv {by_peer:.0f}"
        )
        is_met &= name in IMAGES or added < MOST_ADDED
        for env, _ in turns:
            env.close()
    return is_met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["memory", "steps"])
    parser.add_argument("--only", action="append", choices=list(SMALL | IMAGES))
    parser.add_argument("--resets", type=int, default=20_000)
    options = parser.parse_args()
    is_met = compare_memory(options.only, options.resets) if options.what == "memory" else compare_steps(options.only)
    sys.exit(0 if is_met else 1)
