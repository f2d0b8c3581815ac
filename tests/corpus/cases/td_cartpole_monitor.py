"""Linear TD learning on CartPole, with a thread that reports how far the weights drift."""

import queue
import sys
import threading

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


def monitor(inbox):
    snapshots = []
    while (message := inbox.get()) is not None:
        step, payload = message
        snapshots.append(np.frombuffer(payload).astype(np.float32))
        if step % 10000 == 0 and len(snapshots) > 1:
            print(f"steps={step} drift={np.linalg.norm(snapshots[-1] - snapshots[-2]):.4f}")


def main():
    rng = np.random.default_rng(0)
    env = gym.make("CartPole-v1")
    projection, weights = rng.standard_normal((2048, 4)), np.zeros(2048)
    inbox = queue.Queue(maxsize=8)
    thread = threading.Thread(target=monitor, args=(inbox,), daemon=True)
    thread.start()
    obs, _ = env.reset(seed=0)
    total_steps = int(60000 * SCALE)
    for step in range(total_steps):
        features = np.maximum(projection @ obs, 0) / 45
        obs, reward, terminated, truncated, _ = env.step(int(rng.integers(2)))
        future = 0.0 if terminated else weights @ np.maximum(projection @ obs, 0) / 45
        weights += 0.01 * (reward + 0.9 * future - weights @ features) * features
        if terminated or truncated:
            obs, _ = env.reset()
        if step % 10 == 0:
            inbox.put((step, weights.tobytes()))
    inbox.put(None)
    thread.join()
    print(f"done steps={total_steps}")


if __name__ == "__main__":
    main()
