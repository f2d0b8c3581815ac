"""One SB3 training run. Prints the seconds that its steps took after warm-up."""

import sys
import time

import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.callbacks import BaseCallback

WORKLOADS = {  # algorithm, env, warm-up steps, timed steps
    "dqn": (DQN, "CartPole-v1", 6000, 24_000),
    "sac": (SAC, "HalfCheetah-v5", 400, 1200),
}


class Stopwatch(BaseCallback):
    def _on_step(self):
        if self.num_timesteps == warm_up:
            self.began = time.perf_counter()
        return True

    def _on_training_end(self):
        print(time.perf_counter() - self.began)


algorithm, env, warm_up, timed = WORKLOADS[sys.argv[1]]
torch.set_num_threads(1)
algorithm("MlpPolicy", env, learning_starts=100, seed=0, device="cpu").learn(warm_up + timed, callback=Stopwatch())
