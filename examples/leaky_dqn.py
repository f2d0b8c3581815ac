"""A small DQN on CartPole, in NumPy. Its replay buffer fills, as it should. Something else grows too."""

import gymnasium as gym
import numpy as np

STEPS, HIDDEN, BATCH = 60_000, 128, 32
rng = np.random.default_rng(0)


class Replay:
    def __init__(self, capacity):
        self.capacity, self.transitions, self.added = capacity, [], 0

    def add(self, *transition):
        if len(self.transitions) < self.capacity:
            self.transitions.append(transition)
        else:
            self.transitions[self.added % self.capacity] = transition
        self.added += 1

    def sample(self):
        rows = [self.transitions[index] for index in rng.integers(len(self.transitions), size=BATCH)]
        return map(np.array, zip(*rows, strict=True))


class Agent:
    def __init__(self):
        self.inner, self.outer = rng.normal(0, 0.5, (4, HIDDEN)), np.zeros((HIDDEN, 2))
        self.replay = Replay(200_000)
        self.history = []

    def values(self, obs):
        hidden = np.maximum(obs @ self.inner, 0)
        return hidden, hidden @ self.outer

    def learn(self):
        obs, actions, rewards, next_obs, ended = self.replay.sample()
        targets = rewards + 0.95 * self.values(next_obs)[1].max(axis=1) * ~ended
        hidden, values = self.values(obs)
        errors = np.eye(2)[actions] * np.clip(values - targets[:, None], -1, 1)
        gradient = hidden.T @ errors / BATCH
        self.inner -= 0.01 * obs.T @ (errors @ self.outer.T * (hidden > 0)) / BATCH
        self.outer -= 0.01 * gradient
        self.history.append({"loss": float((errors**2).mean()), "gradient": gradient})


def train():
    env, agent = gym.make("CartPole-v1"), Agent()
    obs, _ = env.reset(seed=0)
    for step in range(1, STEPS + 1):
        action = int(rng.integers(2) if rng.random() < 0.1 else agent.values(obs)[1].argmax())
        next_obs, reward, terminated, truncated, _ = env.step(action)
        agent.replay.add(obs, action, reward, next_obs, terminated)
        obs = env.reset()[0] if terminated or truncated else next_obs
        agent.learn()
        if step % 20_000 == 0:
            print(f"step {step}  loss {np.mean([entry['loss'] for entry in agent.history[-500:]]):.3f}")


if __name__ == "__main__":
    train()
