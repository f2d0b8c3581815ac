"""Monte Carlo evaluation of a noisy hand-made policy on MountainCar, with the returns computed in JAX."""

import sys

import gymnasium as gym
import jax.numpy as jnp
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
MAX_STEPS = 8000


def discounted_return(rewards):
    rewards = jnp.asarray(rewards)
    discounts = 0.999 ** jnp.arange(len(rewards))
    return float(jnp.sum(rewards * discounts))


def main():
    rng = np.random.default_rng(0)
    env = gym.make("MountainCar-v0", max_episode_steps=MAX_STEPS)
    estimate, steps = 0.0, 0
    for episode in range(1, int(44 * SCALE) + 1):
        obs, _ = env.reset(seed=episode)
        rewards, done = [], False
        while not done:
            action = int(rng.integers(3)) if rng.random() < 0.93 else 2 * int(obs[1] > 0)
            obs, reward, terminated, truncated, _ = env.step(action)
            rewards.append(reward)
            done, steps = terminated or truncated, steps + 1
        estimate += (discounted_return(np.array(rewards, np.float32)) - estimate) / episode
    print(f"value={estimate:.1f}")
    print(f"done steps={steps}")


if __name__ == "__main__":
    main()
