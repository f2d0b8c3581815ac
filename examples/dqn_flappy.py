"""DQN on Flappy Bird, from 12 features or from pixels: double Q-learning, a dueling head and n-step returns.

pip install torch flappy-bird-gymnasium opencv-python-headless tqdm av
caulk run examples/dqn_flappy.py [--pixels] [--preset full] [--resume]
"""

import argparse
import copy
from pathlib import Path

import flappy_bird_gymnasium  # noqa: F401  (registers the env)
import gymnasium as gym
import numpy as np
import torch
from torch import nn
from tqdm import tqdm

import caulk
from caulk.rl import Collector, Logger, ObservationNormalizer, Recorder, ReplayBuffer

PRESETS = {
    "cpu": dict(steps=400_000, capacity=100_000, warm_up=5000, explore=60_000, width=128, batch=128, every=50_000),
    "full": dict(steps=10_000_000, capacity=10**6, warm_up=50_000, explore=10**6, width=512, batch=256, every=250_000),
}
N_ENVS, N_STEP, GAMMA, LEARNING_RATE, TARGET_RATE = 8, 5, 0.99, 5e-4, 0.01
FLAP_CHANCE = 0.1  # of a random action: a bird that flaps half of the time only hits the ceiling
MOST_PIPES = 100  # in an episode


def make_env(pixels: bool, video: bool = False) -> gym.Env:
    render_mode = "rgb_array" if pixels or video else None
    options = dict(use_lidar=False, background=None if pixels else "day", score_limit=MOST_PIPES)
    env = gym.make("FlappyBird-v0", render_mode=render_mode, disable_env_checker=True, **options)
    if pixels:
        env = gym.wrappers.ResizeObservation(gym.wrappers.AddRenderObservation(env), (84, 84))
        env = gym.wrappers.FrameStackObservation(gym.wrappers.GrayscaleObservation(env), 4)
    return env


class QNetwork(nn.Module):
    def __init__(self, width: int, normalizer: ObservationNormalizer | None) -> None:
        super().__init__()
        self.normalizer = normalizer  # None for pixels
        if normalizer:
            body = [nn.Linear(12, width), nn.ReLU(), nn.Linear(width, width)]
        else:
            body = [nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3)]
            body += [nn.ReLU(), nn.Flatten(), nn.Linear(3136, width)]
        self.layers = nn.Sequential(*body, nn.ReLU(), nn.Linear(width, 3))

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        value, advantages = self.layers(self.normalizer(obs) if self.normalizer else obs / 255).split([1, 2], dim=1)
        return value + advantages - advantages.mean(dim=1, keepdim=True)


class Agent(nn.Module):
    def __init__(self, network: QNetwork, seed: int) -> None:
        super().__init__()
        self.online, self.target = network, copy.deepcopy(network).requires_grad_(False)
        self.optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, foreach=True)
        self.epsilon, self.random = 1.0, np.random.default_rng(seed)

    def exploit(self, obs: torch.Tensor) -> torch.Tensor:
        return self.online(obs).argmax(dim=1)

    def explore(self, obs: torch.Tensor) -> np.ndarray:
        is_random, flaps = self.random.random((2, len(obs))) < [[self.epsilon], [FLAP_CHANCE]]
        return np.where(is_random, flaps, self.exploit(obs).cpu().numpy())

    def learn(self, batch) -> torch.Tensor:
        with torch.no_grad():
            best = self.target(batch.next_obs).gather(1, self.exploit(batch.next_obs)[:, None])[:, 0]
        taken = self.online(batch.obs).gather(1, batch.action[:, None])[:, 0]
        loss = nn.functional.huber_loss(taken, batch.reward + batch.discount * best)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(self.target.parameters(), self.online.parameters(), strict=True):
                slow.lerp_(fast, TARGET_RATE)
        return loss


def save(folder: Path, step: int, agent: Agent, replay: ReplayBuffer) -> None:
    replay.save(folder / "replay.caulk")
    state = {"step": step, "agent": agent.state_dict(), "optimizer": agent.optimizer.state_dict()}
    torch.save(state, folder / "agent.partial")
    (folder / "agent.partial").replace(folder / "agent.pt")


def set_up(options: argparse.Namespace) -> tuple[int, Agent, ReplayBuffer]:
    folder, normalizer = options.out, None
    if options.resume and not options.pixels:
        normalizer = ObservationNormalizer.load(folder / "normalizer.npz")
    elif not options.pixels:
        with make_env(pixels=False) as env:
            random = np.random.default_rng(options.seed)
            normalizer = ObservationNormalizer.from_rollout(
                env, 5000, lambda obs: int(random.random() < FLAP_CHANCE), seed=options.seed
            )
        normalizer.save(folder / "normalizer.npz")
    agent = Agent(QNetwork(options.width, normalizer).to(options.device), options.seed)
    batches = dict(output="torch", device=options.device)
    if not options.resume:
        return 0, agent, ReplayBuffer(options.capacity, n_envs=N_ENVS, seed=options.seed, **batches)
    state = torch.load(folder / "agent.pt", map_location=options.device)
    agent.load_state_dict(state["agent"])
    agent.optimizer.load_state_dict(state["optimizer"])
    replay = ReplayBuffer.load(folder / "replay.caulk", **batches)
    replay.end_episodes()
    return state["step"], agent, replay


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(options.seed)
    start, agent, replay = set_up(options)
    policy = dict(output="torch", policy_device=options.device)
    with caulk.scope() as run:
        governor, bar = run.own(caulk.Governor()), run.own(tqdm(total=options.steps, initial=start, unit="step"))
        logger = run.own(Logger(options.out, console=tqdm.write, tensorboard=options.tensorboard, extra=caulk.metrics))
        envs = gym.vector.SyncVectorEnv([lambda: make_env(options.pixels)] * N_ENVS)
        collector = run.own(Collector(envs, agent.explore, 1, reuse=True, seed=options.seed + start, **policy))
        video = options.out / "videos" if options.video else None
        judged = make_env(options.pixels, options.video)
        recorder = run.own(
            Recorder(judged, agent.exploit, options.every, episodes=10, video=video, seed=1000, **policy)
        )
        for step in range(start, options.steps + N_ENVS, N_ENVS):
            is_last = step >= options.steps
            if result := recorder.evaluate(step) if is_last else recorder.step(step):
                pipes = np.mean([info["score"] for info in result.infos])
                logger.write(step, {"eval/return": result.mean_return, "eval/pipes": pipes})
                save(options.out, step, agent, replay)
            elif step % 10_000 == 0:
                logger.write(step)
            if is_last:
                break
            agent.epsilon = max(1 - step / options.explore, 0.01)
            agent.optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(2 - 2 * step / options.steps, 1)
            rollout = collector.collect()
            rollout.add_to(replay)
            logger.log({"train/return": rollout.returns})
            if len(replay) >= options.warm_up:
                with caulk.scope() as update:
                    batch = update.own(replay.sample(options.batch, n_step=N_STEP, gamma=GAMMA))
                    logger.log({"train/loss": agent.learn(batch)})
            governor.step()
            bar.update(N_ENVS)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--out", type=Path, default=Path("runs/dqn_flappy"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    for flag in ("pixels", "resume", "video", "tensorboard"):
        parser.add_argument(f"--{flag}", action="store_true")
    for name in PRESETS["cpu"]:
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, help="in place of the preset's")
    parser.set_defaults(**PRESETS[parser.parse_known_args()[0].preset])
    options = parser.parse_args()
    if (options.out / "agent.pt").exists() != options.resume:
        advice = (
            "has no checkpoint to resume" if options.resume else "has a checkpoint: pass --resume, or another --out"
        )
        parser.error(f"{options.out} {advice}")
    return options


if __name__ == "__main__":
    train(parse())
