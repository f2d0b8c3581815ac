"""Random search over action probabilities on Pong, with a filmed evaluation now and then."""

import sys

import ale_py
import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
gym.register_envs(ale_py)
rng = np.random.default_rng(0)


def play(env, logits, length, film=False):
    policy = np.exp(logits) / np.exp(logits).sum()
    frames, total = [], 0.0
    env.reset()
    for _ in range(length):
        frame, reward, terminated, truncated, _ = env.step(rng.choice(6, p=policy))
        total += reward
        if film:
            frames.append(frame)
        if terminated or truncated:
            env.reset()
    if film:
        print(f"eval return={total:.0f} brightness={np.stack(frames)[::50].mean():.1f}")
    return total


env, eval_env = gym.make("ALE/Pong-v5"), gym.make("ALE/Pong-v5")
env.reset(seed=0)
eval_env.reset(seed=1)
best, best_score, steps = np.zeros(6), -np.inf, 0
for trial in range(int(22 * SCALE)):
    logits = best + 0.5 * rng.standard_normal(6)
    if (score := play(env, logits, 250)) >= best_score:
        best, best_score = logits, score
    steps += 250
    if trial % 5 == 3:
        play(eval_env, best, 600, film=True)
        steps += 600
print(f"done steps={steps}")
