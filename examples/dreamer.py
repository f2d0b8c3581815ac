"""Dreamer on Pendulum, from TorchRL's modules and losses. Each line of its log has the memory of each device.

pip install torchrl "gymnasium[classic-control]" tqdm av
caulk run examples/dreamer.py [--preset full] [--resume]
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, ProbabilisticTensorDictModule, ProbabilisticTensorDictSequential
from tensordict.nn import TensorDictModule as Keyed
from tensordict.nn import TensorDictSequential as Chain
from torch import nn
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import DreamerEnv
from torchrl.modules import MLP, DreamerActor, RSSMPosterior, RSSMPrior, RSSMRollout, TanhNormal, WorldModelWrapper
from torchrl.objectives import DreamerActorLoss, DreamerModelLoss, DreamerValueLoss
from tqdm import tqdm

import caulk
from caulk.rl import Collector, Logger, ObservationNormalizer, Recorder, ReplayBuffer

PRESETS = {
    "cpu": dict(steps=20_000, capacity=20_000, width=64, latent=16, batch=16, length=16, updates=20, every=2000),
    "full": dict(steps=500_000, capacity=10**6, width=200, latent=30, batch=50, length=50, updates=20, every=10_000),
}
OBS, ACTION, HORIZON = 3, 1, 15
ROUND, WARM_UP = 100, 1000  # env steps between rounds of updates, and before the first
REWARD_SCALE, GAMMA, EXPLORATION = 0.1, 0.95, 0.3
REACH = 1.5  # of the actor's mean before tanh, which would otherwise saturate early and stay there


def make_env(video: bool = False) -> gym.Env:
    env = gym.make("Pendulum-v1", render_mode="rgb_array" if video else None)
    return gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))


def following(*names: str) -> list[tuple[str, str]]:
    return [("next", name) for name in names]


class Dreamer(nn.Module):
    def __init__(self, width: int, latent: int, normalizer: ObservationNormalizer, device: str) -> None:
        super().__init__()
        self.normalizer, self.width, self.latent, self.device = normalizer, width, latent, device
        self.noise = 1.0

        def mlp(inputs: int, outputs: int) -> MLP:
            return MLP(inputs, outputs, num_cells=[width, width], activation_class=nn.ELU)

        actions, both = Bounded(-1, 1, (ACTION,), device=device), ["state", "belief"]
        self.encoder, self.actor = mlp(OBS, width), DreamerActor(ACTION, depth=2, num_cells=width, std_bias=0.5)
        self.actor(torch.zeros(1, latent), torch.zeros(1, width))  # its first layer is lazy
        self.prior = RSSMPrior(actions, width, width, latent, action_dim=ACTION)
        self.posterior = RSSMPosterior(width, latent, rnn_hidden_dim=width, obs_embed_dim=width)
        self.value = Keyed(mlp(latent + width, 1), both, ["state_value"])
        reward = Keyed(mlp(latent + width, 1), following(*both), following("reward"))
        posterior = following("posterior_mean", "posterior_std", "state")
        filtering = RSSMRollout(
            Keyed(self.prior, [*both, "action"], [*following("prior_mean", "prior_std"), "_", *following("belief")]),
            Keyed(self.posterior, following("belief", "encoded"), posterior),
        )
        encode = Keyed(self.encoder, following("observation"), following("encoded"))
        decode = Keyed(mlp(latent + width, OBS), following(*both), following("decoded"))
        self.world = WorldModelWrapper(Chain(encode, filtering, decode), reward)
        self.to(device)

        dynamics = Keyed(self.prior, [*both, "action"], ["_", "_", *both])
        imagined = WorldModelWrapper(dynamics, Keyed(reward.module, both, ["reward"]))
        dream = DreamerEnv(imagined, (latent,), (width,), device=device)
        dream.observation_spec = Composite(state=Unbounded(latent), belief=Unbounded(width), device=device)
        dream.state_spec, dream.action_spec = dream.observation_spec.clone(), actions
        dream.reward_spec = Unbounded(1, device=device)
        sample = ProbabilisticTensorDictModule(
            ["loc", "scale"],
            ["action"],
            distribution_class=TanhNormal,
            distribution_kwargs=dict(tanh_loc=True, upscale=REACH),
            default_interaction_type=InteractionType.RANDOM,
        )
        policy = ProbabilisticTensorDictSequential(Keyed(self.actor, both, ["loc", "scale"]), sample)
        model_loss = DreamerModelLoss(self.world, lambda_reco=30, lambda_reward=30, free_nats=0.1, global_average=True)
        model_loss.set_keys(pixels="observation", reco_pixels="decoded")
        actor_loss = DreamerActorLoss(policy, self.value, dream, imagination_horizon=HORIZON)
        actor_loss.make_value_estimator(gamma=GAMMA, lmbda=0.95)
        self.losses = model_loss, actor_loss, DreamerValueLoss(self.value, gamma=GAMMA)
        rates = ((self.world, 1e-3), (self.actor, 3e-4), (self.value, 1e-3))
        self.optimizers = [torch.optim.Adam(part.parameters(), rate) for part, rate in rates]

    def blank(self, *batch: int) -> dict[str, torch.Tensor]:
        sizes = {"state": self.latent, "belief": self.width, "action": ACTION}
        return {name: torch.zeros(*batch, size, device=self.device) for name, size in sizes.items()}

    def act(self, obs: torch.Tensor, memory: dict, noise: float = 0.0) -> tuple[torch.Tensor, dict]:
        belief = self.prior(**memory)[-1]
        state = self.posterior(belief, self.encoder(self.normalizer(obs)))[0]
        mean = (REACH * (self.actor(state, belief)[0] / REACH).tanh()).tanh()
        action = (mean + noise * torch.randn_like(mean)).clamp(-1, 1)
        return action, {"state": state, "belief": belief, "action": action}

    def explore(self, obs: torch.Tensor, memory: dict) -> tuple[torch.Tensor, dict]:
        return self.act(obs, memory, self.noise)

    def learn(self, batch) -> dict[str, torch.Tensor]:
        """The world model on real sequences, then the actor and the critic on what it imagines from their states."""
        shape = batch.reward.shape
        outcome = {"observation": self.normalizer(batch.next_obs), "reward": REWARD_SCALE * batch.reward[..., None]}
        data = TensorDict({**self.blank(*shape), "action": batch.action, "next": outcome}, shape, self.device)
        totals = {}
        for name, loss, optimizer in zip(("world", "actor", "value"), self.losses, self.optimizers, strict=True):
            parts, data = loss(data)
            if name == "world":
                data = data["next"].select("state", "belief").reshape(-1)
            totals[f"loss/{name}"] = total = sum(part.sum() for part in parts.values())
            optimizer.zero_grad()
            total.backward()
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 100)
            optimizer.step()
        return totals


def save(folder: Path, step: int, agent: Dreamer, replay: ReplayBuffer) -> None:
    replay.save(folder / "replay.caulk")
    optimizers = [optimizer.state_dict() for optimizer in agent.optimizers]
    torch.save({"step": step, "agent": agent.state_dict(), "optimizers": optimizers}, folder / "agent.partial")
    (folder / "agent.partial").replace(folder / "agent.pt")


def set_up(options: argparse.Namespace) -> tuple[int, Dreamer, ReplayBuffer]:
    folder, batches = options.out, dict(output="torch", device=options.device)
    if not options.resume:
        with make_env() as env:
            ObservationNormalizer.from_rollout(env, 2000, seed=options.seed).save(folder / "normalizer.npz")
    agent = Dreamer(
        options.width, options.latent, ObservationNormalizer.load(folder / "normalizer.npz"), options.device
    )
    if not options.resume:
        return 0, agent, ReplayBuffer(options.capacity, n_envs=1, seed=options.seed, **batches)
    state = torch.load(folder / "agent.pt", map_location=options.device)
    agent.load_state_dict(state["agent"])
    for optimizer, saved in zip(agent.optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    replay = ReplayBuffer.load(folder / "replay.caulk", **batches)
    replay.end_episodes()
    return state["step"], agent, replay


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(options.seed)
    start, agent, replay = set_up(options)
    policy = dict(output="torch", policy_device=options.device, state=agent.blank(1))
    with caulk.scope() as run:
        bar = run.own(tqdm(total=options.steps, initial=start, unit="step"))
        logger = run.own(
            Logger(options.out, window=20, console=tqdm.write, tensorboard=options.tensorboard, extra=caulk.metrics)
        )
        collector = run.own(
            Collector(make_env(), agent.explore, ROUND, reuse=True, seed=options.seed + start, **policy)
        )
        video = options.out / "videos" if options.video else None
        recorder = run.own(
            Recorder(make_env(options.video), agent.act, options.every, video=video, seed=1000, **policy)
        )
        for step in range(start, options.steps + ROUND, ROUND):
            is_last = step >= options.steps
            if result := recorder.evaluate(step) if is_last else recorder.step(step):
                logger.write(step, {"eval/return": result.mean_return})
                save(options.out, step, agent, replay)
            elif step % (5 * ROUND) == 0:
                logger.write(step)
            if is_last:
                break
            agent.noise = 1.0 if step < WARM_UP else EXPLORATION
            collector.collect().add_to(replay)
            for _ in range(options.updates if len(replay) >= WARM_UP else 0):
                logger.log(agent.learn(replay.sample_sequences(options.batch, options.length, cross_episodes=False)))
            bar.update(ROUND)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--out", type=Path, default=Path("runs/dreamer"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    for flag in ("resume", "video", "tensorboard"):
        parser.add_argument(f"--{flag}", action="store_true")
    for name in PRESETS["cpu"]:
        parser.add_argument(f"--{name}", type=int, help="in place of the preset's")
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
