"""A GRU policy on CartPole, with a readout trained by a reward-modulated Hebbian rule."""

import sys

import gymnasium as gym
import torch

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
TOTAL_STEPS = int(18000 * SCALE)
torch.manual_seed(0)


class RecurrentAgent:
    def __init__(self):
        self.cell = torch.nn.GRUCell(4, 64)
        self.readout = torch.zeros(2, 64)
        self.hidden = torch.zeros(1, 64)

    def act(self, obs, first):
        self.hidden = self.cell(torch.from_numpy(obs)[None], self.hidden * (not first))
        self.features = self.hidden.detach()[0]
        return int(torch.multinomial((self.readout @ self.features).softmax(0), 1))

    def learn(self, action, advantage):
        self.readout[action] += 0.01 * advantage * self.features


env, agent = gym.make("CartPole-v1"), RecurrentAgent()
obs, _ = env.reset(seed=0)
done, episodes = True, 0
for step in range(TOTAL_STEPS):
    action = agent.act(obs, done)
    obs, _, terminated, truncated, _ = env.step(action)
    agent.learn(action, -1.0 if terminated else 0.05)
    if done := terminated or truncated:
        obs, _ = env.reset()
        episodes += 1
    if step % 3000 == 0:
        print(f"steps={step} episodes={episodes}")
print(f"done steps={TOTAL_STEPS}")
