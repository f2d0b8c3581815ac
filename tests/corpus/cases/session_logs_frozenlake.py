"""Q-learning on FrozenLake, with a log file of its own for every session of 1,500 steps."""

import logging
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


def session_logger(folder, session):
    logger = logging.getLogger(f"train.session{session}")
    logger.setLevel(logging.INFO)
    handler = logging.FileHandler(folder / f"session{session}.log")
    logger.addHandler(handler)
    return logger


def main(folder):
    rng = np.random.default_rng(0)
    env = gym.make("FrozenLake-v1", map_name="8x8")
    table, steps = np.zeros((64, 4)), 0
    state, _ = env.reset(seed=0)
    for session in range(int(250 * SCALE)):
        logger = session_logger(folder, session)
        for _ in range(1500):
            action = int(rng.integers(4)) if rng.random() < 0.3 else int(table[state].argmax())
            following, reward, terminated, truncated, _ = env.step(action)
            table[state, action] += 0.1 * (reward + 0.99 * table[following].max() - table[state, action])
            state, steps = following, steps + 1
            if terminated or truncated:
                logger.info("step=%d reward=%.0f", steps, reward)
                state, _ = env.reset()
    print(f"done steps={steps}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
