"""Value regression on Pendulum in JAX, with a learning rate that decays from episode to episode."""

import sys

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


def loss(params, obs, returns):
    return jnp.mean((jnp.tanh(obs @ params["w1"]) @ params["w2"] - returns) ** 2)


def fit(params, obs, returns, rate):
    def sgd_step(params, obs, returns):
        grads = jax.grad(loss)(params, obs, returns)
        return jax.tree.map(lambda p, g: p - rate * g, params, grads)

    step = jax.jit(sgd_step)
    for _ in range(4):
        params = step(params, obs, returns)
    return params


def main():
    rng = np.random.default_rng(0)
    env = gym.make("Pendulum-v1", max_episode_steps=2000)
    params = {"w1": jnp.asarray(rng.normal(0, 0.3, (3, 64))), "w2": jnp.zeros(64)}
    steps = 0
    for episode in range(int(55 * SCALE)):
        obs, _ = env.reset(seed=episode)
        states, rewards, done = [], [], False
        while not done:
            states.append(obs)
            obs, reward, terminated, truncated, _ = env.step([rng.uniform(-2, 2)])
            rewards.append(reward)
            done, steps = terminated or truncated, steps + 1
        returns = np.cumsum(rewards[::-1])[::-1] / len(rewards)
        params = fit(params, np.array(states), returns.astype(np.float32), 1e-2 * 0.99**episode)
    print(f"done steps={steps}")


if __name__ == "__main__":
    main()
