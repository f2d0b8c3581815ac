"""Policy gradient on CartPole in JAX, with an entropy bonus that is annealed."""

import sys
from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
HORIZON = 4096


@partial(jax.jit, static_argnames=("entropy_coef", "normalize"))
def update_policy(weights, obs, actions, advantages, entropy_coef, normalize):
    if normalize:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-6)

    def loss(weights):
        logp = jax.nn.log_softmax(obs @ weights)
        entropy = -(jnp.exp(logp) * logp).sum(-1).mean()
        return -(logp[jnp.arange(HORIZON), actions] * advantages).mean() - entropy_coef * entropy

    return weights - 0.5 * jax.grad(loss)(weights)


rng = np.random.default_rng(0)
env, weights = gym.make("CartPole-v1"), np.zeros((4, 2), np.float32)
states, actions, alive = np.zeros((HORIZON, 4), np.float32), np.zeros(HORIZON, np.int32), np.zeros(HORIZON)
obs, _ = env.reset(seed=0)
updates = int(30 * SCALE)
for update in range(updates):
    for t in range(HORIZON):
        states[t], actions[t] = obs, np.argmax(obs @ weights + rng.gumbel(size=2))
        obs, _, terminated, truncated, _ = env.step(int(actions[t]))
        alive[t] = not terminated
        if terminated or truncated:
            obs, _ = env.reset()
    returns, running = np.zeros(HORIZON, np.float32), 0.0
    for t in reversed(range(HORIZON)):
        returns[t] = running = 1 + 0.98 * alive[t] * running
    coef = 0.02 * (1 - update / updates)
    weights = np.asarray(update_policy(weights, states, actions, returns, entropy_coef=coef, normalize=True))
print(f"done steps={updates * HORIZON}")
