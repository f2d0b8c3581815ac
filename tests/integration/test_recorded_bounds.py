"""Capacities and evictions in the record of a live run."""

import pytest

from caulk.record import store
from caulk.report.redact import Redactor


def recorded(project, source):
    """The record, and the capacity or eviction of each name in its last census of the loop."""
    project.judge(source)
    [path] = project.folder.rglob("record-*.sqlite")
    record = store.read(path)
    censuses = max(record.censuses.values(), key=len)
    census = [census for census in censuses if census.trigger == "step"][-1]
    found = {node.name: node.capacity for node in census.nodes if node.capacity}
    return record, found | {census.nodes[row.node - 1].name: row[1:] for row in census.evictions}


def test_bounds_of_the_users_containers(project):
    project.write(
        """
        def push(into, item, most):
            into.append(item)
            if most is not None and len(into) > most:
                del into[: len(into) - most]
        """,
        "tools.py",
    )
    record, found = recorded(
        project,
        """
        import argparse
        from pace import paced
        from tools import push

        class Slotted:
            __slots__ = ("size",)

        def main():
            args = argparse.Namespace(size=40_000, envs=4, share=0.5, prune=False, no_limit=None)
            other, slotted = argparse.Namespace(size=7_000), Slotted()
            slotted.size = 9_000
            ring, half, by_slot, unlimited, unpruned, store, rollout, used = [], [], [], [], [], [], [], 0
            for step in paced():
                push(ring, bytes(999 + step % 2), args.size // args.envs)
                push(half, bytes(999 + step % 2), int(other.size * args.share))
                push(by_slot, bytes(999 + step % 2), slotted.size)
                push(unlimited, bytes(999 + step % 2), args.no_limit)
                for each in (unpruned, store, rollout):
                    each.append(bytes(999 + step % 2))
                if args.prune:
                    del unpruned[:-5000]
                used += 1000
                while used > 10**9:
                    used -= len(store.pop(0))
                if step % 5000 == 4999:
                    rollout.clear()

        main()
        """,
    )
    script = str(project.folder / "train.py")
    assert {name: found.get(name) for name in ("ring", "half", "by_slot", "unlimited", "unpruned")} == {
        "ring": 10_000,
        "half": 3_500,
        "by_slot": 9_000,
        "unlimited": None,
        "unpruned": None,
    }
    assert (found["store"], found["rollout"]) == (("size", 10**9, script, 24, 0), ("round", 5000, script, 26, 0))
    assert record.source_lines[script, 26] == "rollout.clear()"
    assert "train" not in Redactor([record])(script)


@pytest.mark.frameworks
def test_lists_that_libraries_empty_at_each_reset(project):
    _, found = recorded(
        project,
        """
        import time
        import gymnasium as gym, numpy as np
        from stable_baselines3.common.monitor import Monitor

        class Endless(gym.Env):
            metadata, render_mode = {"render_modes": ["rgb_array"], "render_fps": 9}, "rgb_array"
            observation_space = action_space = gym.spaces.Discrete(2)
            def reset(self, **options): return 0, {}
            def step(self, action): return 0, time.time(), False, False, {}
            def render(self): return np.ones((9, 9, 3), np.uint8)

        envs = [Monitor(gym.wrappers.RenderCollection(Endless())) for _ in range(3)]
        for env in envs:
            env.reset()
        for step in range(2000):
            for env in envs:
                env.step(0)
            time.sleep(0.002)
        """,
    )
    assert (found["rewards"][0], found["frame_list"][0]) == ("round", "round")
    assert found["rewards"][2].endswith("monitor.py")
