"""The four loops of `caulk env`, as source. The same lines are run, and printed as the reproducer."""

from collections.abc import Mapping
from typing import NamedTuple

from caulk.workflows.leak_test.schedule import FIRST_STRIDE

CONSTRUCT, RESET, STEP, RENDER = PHASES = "construct", "reset", "step", "render"
IMPORT = "import gymnasium as gym"
_FIRST_STRIDES = {CONSTRUCT: 5, STEP: 250}  # a leak may come only at an episode's end
_REPORTS = 10


class Loop(NamedTuple):
    make: str  # an expression
    setup: list[str]  # for the one env, if the loop has one
    body: list[str]
    first_stride: int

    def script(self, calls: int) -> str:
        """A script that shows the leak. It needs nothing but Gymnasium, and Linux."""
        lines = ["import os", IMPORT]
        if self.setup:
            lines += [f"env = {self.make}", *self.setup]
        lines += [
            f"for i in range({calls}):",
            *(f"    {line}" for line in self.body),
            f"    if i % {max(calls // _REPORTS, 1)} == 0:",
            '        rss = open("/proc/self/status").read().split("VmRSS:")[1].split()[0]',
            '        print(i, rss, "kB", len(os.listdir("/proc/self/fd")), "descriptors")',
        ]
        return "\n".join(lines) + "\n"


def loop_of(phase: str, env_id: str, keywords: Mapping[str, object]) -> Loop:
    if env_id.startswith("ALE/"):
        env_id = f"ale_py:{env_id}"
    if phase == RENDER:
        keywords = {"render_mode": "rgb_array", **keywords}
    make = f"gym.make({', '.join([ascii(env_id), *(f'{name}={value!a}' for name, value in keywords.items())])})"
    setup = ["env.reset(seed=0)"]
    if phase == STEP:
        setup.append("env.action_space.seed(0)")
    bodies = {
        CONSTRUCT: [f"{make}.close()"],
        RESET: ["env.reset()"],
        STEP: [
            "_, _, terminated, truncated, _ = env.step(env.action_space.sample())",
            "if terminated or truncated:",
            "    env.reset()",
        ],
        RENDER: ["env.render()"],
    }
    return Loop(make, [] if phase == CONSTRUCT else setup, bodies[phase], _FIRST_STRIDES.get(phase, FIRST_STRIDE))
