"""Linear Q-learning on Acrobot, with a greedy evaluation on an env of its own every 2,500 steps."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
rng = np.random.default_rng(0)
BASIS = rng.standard_normal((6, 2048), np.float32)


def encode(obs):
    return np.sin(obs @ BASIS) / 32


def evaluate(env, weights):
    obs, _ = env.reset()
    activations, total = np.zeros((500, 2048), np.float32), 0.0
    for t in range(500):
        activations[t] = encode(obs)
        obs, reward, terminated, truncated, _ = env.step(int((weights @ activations[t]).argmax()))
        total += reward
        if terminated or truncated:
            obs, _ = env.reset()
    return {"return": total, "activations": activations}


def main():
    env, eval_env = gym.make("Acrobot-v1"), gym.make("Acrobot-v1")
    eval_env.reset(seed=1)
    weights, results, steps = np.zeros((3, 2048), np.float32), [], 0
    features = encode(env.reset(seed=0)[0])
    for step in range(1, int(62_000 * SCALE) + 1):
        action = int(rng.integers(3))
        obs, reward, terminated, truncated, _ = env.step(action)
        following = encode(obs)
        target = reward + 0.9 * (not terminated) * (weights @ following).max()
        weights[action] += 0.05 * (target - weights[action] @ features) * features
        features, steps = encode(env.reset()[0]) if terminated or truncated else following, steps + 1
        if step % 2500 == 0:
            results.append(evaluate(eval_env, weights))
            steps += 500
    print(f"best return={max((result['return'] for result in results), default=0):.0f}")
    print(f"done steps={steps}")


if __name__ == "__main__":
    main()
