"""TD(lambda) on CartPole with a linear critic, and advantages computed by a JAX scan."""

import sys

import gymnasium as gym
import jax
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
HORIZON = 2048


def advantages(deltas, alive, decay=0.9):
    def accumulate(running, row):
        delta, keep = row
        running = delta + decay * keep * running
        return running, running

    return jax.lax.scan(accumulate, 0.0, (deltas, alive), reverse=True)[1]


def main():
    rng = np.random.default_rng(0)
    env, weights = gym.make("CartPole-v1"), np.zeros(4, np.float32)
    states, alive = np.zeros((HORIZON + 1, 4), np.float32), np.zeros(HORIZON, np.float32)
    obs, _ = env.reset(seed=0)
    updates = int(90 * SCALE)
    for _ in range(updates):
        states[0] = np.abs(obs)
        for t in range(HORIZON):
            obs, _, terminated, truncated, _ = env.step(int(rng.integers(2)))
            if terminated or truncated:
                obs, _ = env.reset()
            states[t + 1], alive[t] = np.abs(obs), not terminated
        values = states @ weights
        errors = advantages(1 + 0.95 * alive * values[1:] - values[:-1], alive)
        weights += 0.1 * np.asarray(errors) @ states[:-1] / HORIZON
    print(f"done steps={updates * HORIZON}")


if __name__ == "__main__":
    main()
