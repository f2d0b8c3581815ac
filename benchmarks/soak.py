"""A long real run, with and without caulk side by side: is caulk's own memory flat, and what does it cost by then?

The run is SB3's PPO with two workers. It is paced, to leave the machine free, and starts a short child now and then.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from caulk import units
from caulk.record import store

TRAINER = """
import subprocess, sys, time
import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv

if __name__ == "__main__":
    envs = SubprocVecEnv([lambda: gym.make("CartPole-v1")] * 2, start_method="fork")
    model, end = PPO("MlpPolicy", envs, n_steps=128, n_epochs=2, device="cpu", seed=0), time.time() + float(sys.argv[1])

    def pace(*arguments):
        time.sleep(0.02)
        if model.num_timesteps % 500 == 0:
            subprocess.run([sys.executable, "-c", "pass"])
        return time.time() < end

    model.learn(10**9, callback=pace)
    envs.close()
"""


def private(process: psutil.Process) -> int:
    return process.memory_full_info().uss


def look(plain: psutil.Process, supervisor: psutil.Process, folder: Path) -> dict[str, float]:
    [trainer] = [child for child in supervisor.children() if "train.py" in child.cmdline()]
    workers = [statistics.median(map(private, parent.children()[:2])) for parent in (trainer, plain)]
    file = store.find_all(folder / "run")[0]
    return {
        "supervisor": supervisor.memory_info().rss,
        "added to the trainer": trainer.memory_info().rss - plain.memory_info().rss,
        "added to a worker": workers[0] - workers[1],
        "record": file.stat().st_size,
        "supervisor's CPU": sum(supervisor.cpu_times()[:4]),
        "censuses": store.read(file).processes[0].census_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=48)
    seconds = 60 * parser.parse_args().minutes
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        folder, gap = Path(scratch), seconds / 6
        (folder / "train.py").write_text(TRAINER)
        plain, supervisor = (
            psutil.Popen([sys.executable, *prefix, "train.py", str(seconds + 20)], cwd=folder, stdin=subprocess.DEVNULL)
            for prefix in ([], ["-m", "caulk", "run", "--out", "run"])
        )
        began, before = time.monotonic(), {"supervisor's CPU": 0.0, "censuses": 0.0}
        for number in range(1, 7):
            time.sleep(began + number * gap - time.monotonic())
            for _ in range(10):
                with contextlib.suppress(psutil.Error):  # a short child ended meanwhile
                    now = look(plain, supervisor, folder)
                    break
            figures = [
                f"{name} {(figure - before[name]) / gap:.2%}" if name in before else f"{name} {figure / 1e6:.1f} MB"
                for name, figure in now.items()
            ]
            before = {name: now[name] for name in before}
            print(f"{units.duration(number * gap):>8}  {', '.join(figures)}", flush=True)
        plain.wait()
        supervisor.wait()


if __name__ == "__main__":
    main()
