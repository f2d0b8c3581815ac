"""DQN on CartPole with fixed random features. Its replay buffer fills, as it should. Something else grows too."""

import gymnasium as gym
import numpy as np

STEPS, HIDDEN, BATCH = 60_000, 128, 32
SCALES = np.array([0.5, 0.5, 5, 1])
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


def q_values(obs, inner, outer):
    inputs = np.append(obs * SCALES, np.ones_like(obs[..., :1]), axis=-1)
    hidden = np.maximum(inputs @ inner, 0)
    return hidden, hidden @ outer


class Agent:
    def __init__(self):
        self.inner, self.outer = rng.normal(0, 0.5, (5, HIDDEN)), np.zeros((HIDDEN, 2))
        self.target = self.outer.copy()
        self.replay = Replay(200_000)
        self.activations = []  # one sample now and then, to plot afterwards

    def act(self, obs):
        return int(rng.integers(2) if rng.random() < 0.1 else q_values(obs, self.inner, self.outer)[1].argmax())

    def learn(self, step):
        obs, actions, rewards, next_obs, ended = self.replay.sample()
        targets = 0.05 * rewards + 0.95 * q_values(next_obs, self.inner, self.target)[1].max(axis=1) * ~ended
        hidden, values = q_values(obs, self.inner, self.outer)
        errors = np.eye(2)[actions] * np.clip(values - targets[:, None], -1, 1)
        self.outer -= 0.02 * hidden.T @ errors / BATCH
        self.target += 0.01 * (self.outer - self.target)
        if step % 20 == 0:
            self.activations.append(hidden[0, :8])
        return (errors**2).mean()


def train():
    env, agent = gym.make("CartPole-v1"), Agent()
    env = gym.wrappers.RecordEpisodeStatistics(env, 20)
    obs, _ = env.reset(seed=0)
    for step in range(1, STEPS + 1):
        action = agent.act(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        agent.replay.add(obs, action, reward, next_obs, terminated)
        obs = env.reset()[0] if terminated or truncated else next_obs
        loss = agent.learn(step)
        if step % 20_000 == 0:
            print(f"step {step}  return {np.mean(env.return_queue):.0f}  loss {loss:.5f}")


if __name__ == "__main__":
    train()
