"""SARSA(lambda) with random Fourier features on MountainCar."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


class Agent:
    trace_log = []

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.frequencies = self.rng.standard_normal((128, 2)) * [3, 40]
        self.weights = np.zeros((3, 128))

    def act(self, obs):
        features = np.cos(self.frequencies @ obs) / 8
        greedy = int((self.weights @ features).argmax())
        return features, int(self.rng.integers(3)) if self.rng.random() < 0.1 else greedy

    def run_episode(self, env):
        trace = np.zeros_like(self.weights)
        features, action = self.act(env.reset(seed=int(self.rng.integers(2**31)))[0])
        length, done = 0, False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(action)
            next_features, next_action = self.act(obs)
            future = 0.0 if terminated else 0.99 * self.weights[next_action] @ next_features
            trace *= 0.8
            trace[action] += features
            self.weights += 0.02 * (reward + future - self.weights[action] @ features) * trace
            self.trace_log.append(trace.astype(np.float32))
            features, action, length, done = next_features, next_action, length + 1, terminated or truncated
        return length


def main():
    env, steps = gym.make("MountainCar-v0"), 0
    for seed in range(int(20 * SCALE)):
        agent = Agent(seed)
        steps += sum(agent.run_episode(env) for _ in range(20))
        print(f"steps={steps} seed={seed} trace_norm={np.linalg.norm(agent.trace_log[-1]):.2f}")
    print(f"done steps={steps}")


if __name__ == "__main__":
    main()
