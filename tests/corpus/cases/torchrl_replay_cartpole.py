"""Linear Q-learning on random features of CartPole, with a TorchRL replay buffer."""

import sys

import gymnasium as gym
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
TOTAL_STEPS = int(10000 * SCALE)
torch.manual_seed(0)
env = gym.make("CartPole-v1")
env.action_space.seed(0)
projection = torch.randn(2048, 4)
q_net = torch.nn.Linear(2048, 2)
optimizer = torch.optim.SGD(q_net.parameters(), lr=1e-4)
replay = TensorDictReplayBuffer(storage=LazyTensorStorage(60_000), batch_size=32)

obs, _ = env.reset(seed=0)
for step in range(TOTAL_STEPS):
    action = int(env.action_space.sample())
    next_obs, _, terminated, truncated, _ = env.step(action)
    features = (projection @ torch.from_numpy(obs)).tanh()
    replay.add(TensorDict(features=features, action=action, next_obs=next_obs, alive=float(not terminated)))
    obs = env.reset()[0] if terminated or truncated else next_obs
    if step % 20 == 19:
        batch = replay.sample()
        with torch.no_grad():
            target = 1 + 0.9 * batch["alive"] * q_net((batch["next_obs"] @ projection.T).tanh()).amax(1)
        loss = (q_net(batch["features"])[torch.arange(32), batch["action"]] - target).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"done steps={TOTAL_STEPS}")
