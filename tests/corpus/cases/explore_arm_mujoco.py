"""Random exploration of a two-link MuJoCo arm that restarts from recently saved simulator states."""

import copy
import sys

import gymnasium as gym
import mujoco
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
LINK = '<joint name="{}" axis="0 1 0" damping=".1"/><geom type="capsule" size=".02" fromto="0 0 0 0 0 -.5"/>'
XML = f"""<mujoco><size memory="64K"/>
<worldbody><body>{LINK.format("shoulder")}<body pos="0 0 -.5">{LINK.format("elbow")}</body></body></worldbody>
<actuator><motor joint="shoulder" gear="5"/></actuator></mujoco>"""


class Arm(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_string(XML)
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        if options:
            self.data.qpos, self.data.qvel = options["state"].qpos, options["state"].qvel
        return self.data.qpos.copy(), {}

    def step(self, action):
        self.data.ctrl = action
        mujoco.mj_step(self.model, self.data, nstep=5)
        return self.data.qpos.copy(), float(self.data.xpos[-1, 2]), False, False, {}


rng = np.random.default_rng(0)
env = gym.wrappers.TimeLimit(Arm(), 200)
archive = []
env.reset(seed=0)
total_steps, highest = int(170000 * SCALE), -1.0
for step in range(total_steps):
    _, height, _, truncated, _ = env.step(rng.uniform(-1, 1, 1))
    highest = max(highest, height)
    if step % 400 == 0:
        archive.append(copy.copy(env.unwrapped.data))
    if truncated:
        env.reset(options={"state": archive[-1 - int(rng.integers(min(len(archive), 5)))]})
print(f"done steps={total_steps} highest={highest:.2f}")
