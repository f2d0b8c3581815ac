"""TD learning on CartPole in JAX, with a target network taken from earlier parameters."""

import sys

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


def value(params, obs):
    return jnp.tanh(jnp.tanh(obs @ params["w1"]) @ params["w2"]) @ params["w3"]


@jax.jit
def update(params, target_params, obs, next_obs, alive):
    target = 1 + 0.9 * alive * value(target_params, next_obs)
    grads = jax.grad(lambda p: jnp.mean((value(p, obs) - target) ** 2))(params)
    return jax.tree.map(lambda p, g: p - 1e-3 * g, params, grads)


class Learner:
    def __init__(self, rng):
        shapes = {"w1": (4, 192), "w2": (192, 192), "w3": (192,)}
        self.params = {name: jnp.asarray(0.1 * rng.standard_normal(shape)) for name, shape in shapes.items()}
        self.versions = [self.params]

    def learn(self, rows):
        obs, next_obs, alive = (np.array(column, np.float32) for column in zip(*rows, strict=True))
        self.params = update(self.params, self.versions[-10:][0], obs, next_obs, alive)
        self.versions.append(self.params)


rng = np.random.default_rng(0)
env, learner, rows = gym.make("CartPole-v1"), Learner(rng), []
obs, _ = env.reset(seed=0)
total_steps = int(128000 * SCALE)
for _ in range(total_steps):
    next_obs, _, terminated, truncated, _ = env.step(int(rng.integers(2)))
    rows.append((obs, next_obs, not terminated))
    obs = env.reset()[0] if terminated or truncated else next_obs
    if len(rows) == 128:
        learner.learn(rows)
        rows.clear()
print(f"done steps={total_steps}")
