"""TD learning on Pendulum, with each episode's minibatches prepared on a background thread."""

import queue
import sys
import threading

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
BASIS = np.random.default_rng(0).standard_normal((3, 64))


class Prefetcher:
    def __init__(self, states, rewards, seed):
        self.features, self.rewards = np.sin(states @ BASIS) / 8, rewards
        self.rng = np.random.default_rng(seed)
        self.batches = queue.Queue(maxsize=2)
        self.running = True
        self.thread = threading.Thread(target=self.fill, daemon=True)
        self.thread.start()

    def fill(self):
        while self.running:
            rows = self.rng.integers(len(self.rewards), size=64)
            self.batches.put((self.features[rows], self.rewards[rows], self.features[rows + 1]))


def main():
    rng = np.random.default_rng(1)
    env = gym.make("Pendulum-v1", max_episode_steps=1400)
    weights, steps = np.zeros(64), 0
    for episode in range(int(170 * SCALE)):
        states, rewards, done = [env.reset(seed=episode)[0]], [], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step([rng.uniform(-2, 2)])
            states.append(obs)
            rewards.append(reward)
            done, steps = terminated or truncated, steps + 1
        loader = Prefetcher(np.array(states), np.array(rewards), episode)
        for _ in range(10):
            features, reward, next_features = loader.batches.get()
            weights += 1e-3 * (reward + 0.9 * next_features @ weights - features @ weights) @ features
    print(f"done steps={steps}")


if __name__ == "__main__":
    main()
