"""Linear Q-learning on Pong from a replay memory of preprocessed frames."""

import random
import sys
from collections import deque

import ale_py
import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
gym.register_envs(ale_py)
random.seed(0)


def preprocess(frame):
    return frame[34:194].astype(np.float32) / 255


def learn(weights, batch):
    for state, action, reward, following, done in batch:
        state, following = state[::4, ::4].ravel(), following[::4, ::4].ravel()
        target = reward + 0.99 * (not done) * (weights @ following).max()
        weights[action] += 1e-4 * (target - weights[action] @ state) * state


def main():
    env = gym.make("ALE/Pong-v5", obs_type="grayscale")
    memory, weights = deque(maxlen=5000), np.zeros((6, 1600), np.float32)
    state = preprocess(env.reset(seed=0)[0])
    total_steps = int(15_000 * SCALE)
    for step in range(total_steps):
        action = random.randrange(6)
        frame, reward, terminated, truncated, _ = env.step(action)
        following = preprocess(frame)
        memory.append((state, action, reward, following, terminated))
        state = preprocess(env.reset()[0]) if terminated or truncated else following
        if step > 100 and step % 8 == 0:
            learn(weights, random.sample(memory, 16))
    print(f"done steps={total_steps}")


if __name__ == "__main__":
    main()
