"""Random-shooting control of Pendulum, with a fallback when no plan is safe."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
rng = np.random.default_rng(0)


class NoSafePlan(Exception):
    pass


def plan(obs):
    torques = rng.uniform(-2, 2, (12, 512))
    angle, speed, cost = np.arctan2(obs[1], obs[0]), obs[2], 0.0
    for torque in torques:
        speed = speed + 0.05 * (15 * np.sin(angle) + 3 * torque)
        angle = angle + 0.05 * speed
        cost = cost + 1 - np.cos(angle) + 0.01 * speed**2
    best = cost.argmin()
    if abs(speed[best]) > 2:
        raise NoSafePlan(f"final speed {speed[best]:.1f}")
    return float(torques[0, best])


def main():
    env = gym.make("Pendulum-v1")
    failures = []
    obs, _ = env.reset(seed=0)
    total_steps = int(12000 * SCALE)
    for step in range(total_steps):
        try:
            torque = plan(obs)
        except NoSafePlan as error:
            failures.append(error)
            torque = 0.0
        obs, _, terminated, truncated, _ = env.step([torque])
        if terminated or truncated:
            obs, _ = env.reset()
        if step % 2000 == 0 and failures:
            print(f"steps={step} fallbacks={len(failures)} last={failures[-1]}")
    print(f"done steps={total_steps}")


if __name__ == "__main__":
    main()
