"""CrossQ on HalfCheetah in JAX: SBX's algorithm, with caulk's settings, replay buffer, recorder and logger.

pip install sbx-rl "gymnasium[mujoco]" tqdm av
caulk run examples/crossq_halfcheetah.py [--preset full] [--resume]
"""
# ruff: noqa: E402

import caulk

caulk.configure(jax_preallocate=False)  # or JAX would take three quarters of a GPU, for a model that needs little

import argparse
from contextlib import closing
from pathlib import Path

import gymnasium as gym
from sbx import CrossQ
from tqdm import tqdm

from caulk.rl import Logger, Recorder, SB3ReplayBuffer

PRESETS = {
    "cpu": dict(steps=50_000, capacity=50_000, warm_up=2000, width=256, batch=128, every=5000),
    "full": dict(steps=1_000_000, capacity=10**6, warm_up=5000, width=2048, batch=256, every=25_000),
}
ENV = "HalfCheetah-v5"


def set_up(options: argparse.Namespace) -> CrossQ:
    if options.resume:
        model = CrossQ.load(options.out / "model.zip", gym.make(ENV))
        model.load_replay_buffer(options.out / "replay.pkl")
        return model
    return CrossQ(
        "MlpPolicy",
        gym.make(ENV),
        buffer_size=options.capacity,
        replay_buffer_class=SB3ReplayBuffer,
        learning_starts=options.warm_up,
        batch_size=options.batch,
        policy_kwargs=dict(net_arch=dict(pi=[256, 256], qf=[options.width] * 2)),
        seed=options.seed,
    )


def save(folder: Path, model: CrossQ) -> None:
    for write, name in ((model.save_replay_buffer, "replay.pkl"), (model.save, "model.zip")):
        write(folder / "next.partial")
        (folder / "next.partial").replace(folder / name)


def train(options: argparse.Namespace) -> None:
    model = set_up(options)
    with closing(model.get_env()), caulk.scope() as run:
        bar = run.own(tqdm(total=options.steps, initial=model.num_timesteps, unit="step"))
        logger = run.own(Logger(options.out, console=tqdm.write, tensorboard=options.tensorboard, extra=caulk.metrics))
        recorder = run.own(
            Recorder(
                gym.make(ENV, render_mode="rgb_array" if options.video else None),
                lambda obs: model.predict(obs, deterministic=True)[0],
                options.every,
                episodes=3,
                video=options.out / "videos" if options.video else None,
                seed=1000,
            )
        )

        def on_step(variables: dict, _: dict) -> bool:
            logger.log({"train/reward": variables["rewards"]})
            bar.update()
            return True

        while True:
            step = model.num_timesteps
            logger.write(step, {"eval/return": recorder.evaluate(step).mean_return})
            save(options.out, model)
            if step >= options.steps:
                break
            model.learn(min(options.every, options.steps - step), on_step, reset_num_timesteps=False)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--out", type=Path, default=Path("runs/crossq_halfcheetah"))
    parser.add_argument("--seed", type=int, default=0)
    for flag in ("resume", "video", "tensorboard"):
        parser.add_argument(f"--{flag}", action="store_true")
    for name in PRESETS["cpu"]:
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, help="in place of the preset's")
    parser.set_defaults(**PRESETS[parser.parse_known_args()[0].preset])
    options = parser.parse_args()
    if (options.out / "model.zip").exists() != options.resume:
        advice = (
            "has no checkpoint to resume" if options.resume else "has a checkpoint: pass --resume, or another --out"
        )
        parser.error(f"{options.out} {advice}")
    return options


if __name__ == "__main__":
    train(parse())
