"""Tree search on CartPole in the latent space of a fixed model, reusing the chosen subtree."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
rng = np.random.default_rng(0)
encoder, value_head = rng.standard_normal((256, 4)), rng.standard_normal(256) / 16
dynamics = rng.standard_normal((2, 256))


class Node:
    def __init__(self, latent):
        self.latent, self.children, self.visits, self.total = latent, [], 0, 0.0

    def score(self, parent_visits):
        return self.total / (self.visits + 1) + parent_visits**0.5 / (self.visits + 1)


def simulate(node):
    if node.children:
        value = simulate(max(node.children, key=lambda child: child.score(node.visits)))
    else:
        node.children = [Node(np.tanh(node.latent + shift)) for shift in dynamics]
        value = float(value_head @ node.latent)
    node.visits, node.total = node.visits + 1, node.total + value
    return value


class Planner:
    def __init__(self):
        self.tree = self.current = Node(np.zeros(256))

    def act(self, obs):
        self.current.latent = np.tanh(encoder @ obs)
        simulate(self.current)
        simulate(self.current)
        action = int(np.argmax([child.visits for child in self.current.children]))
        self.current = self.current.children[action]
        return action


env, planner = gym.make("CartPole-v1"), Planner()
obs, _ = env.reset(seed=0)
total_steps = int(40000 * SCALE)
for _ in range(total_steps):
    obs, reward, terminated, truncated, _ = env.step(planner.act(obs))
    value_head += 1e-3 * (reward - value_head @ planner.current.latent) * planner.current.latent
    if terminated or truncated:
        obs, _ = env.reset()
print(f"done steps={total_steps}")
