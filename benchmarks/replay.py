"""Compares the replay buffer with its peers: python benchmarks/replay.py buffers|training|million [NAME...]

Memory is read from outside, as what the kernel charges a worker. Times are CPU times, taken in alternating rounds.
"""

import hashlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from replay_workloads import ATARI, BUFFERS, WORKLOADS, make_env, record, replay

ROUNDS = 20


def status(pid, *names):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.split(":")[0] in names)


def measured(*arguments):
    """Runs a worker. Each time that it pauses, gives its pid and what it said."""
    command = [sys.executable, __file__, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        for line in worker.stdout:
            if line.startswith("pause"):
                yield worker.pid, line.removeprefix("pause").strip()
                print(file=worker.stdin, flush=True)
    if worker.returncode:
        sys.exit(f"The worker for {arguments} failed.")


def pause(*words):
    print("pause", *words, flush=True)
    sys.stdin.readline()


def fill(name, buffer_name, path):
    transitions = replay(path)
    spaces = next(transitions)
    first = next(transitions)
    BUFFERS[buffer_name](4, *spaces).add(*first)  # imports and first calls are not the buffer's memory
    pause()
    buffer = BUFFERS[buffer_name](WORKLOADS[name][0], *spaces)
    for transition in itertools.chain([first], transitions):
        buffer.add(*transition)
    pause()


def cpu_time(function, *arguments):
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


def ratios(times, baseline):
    return [one / other for one, other in zip(times, baseline, strict=True)]


def time_buffers(name, names, path):
    size, batch = WORKLOADS[name]
    transitions = replay(path)
    spaces = next(transitions)
    buffers = {one: BUFFERS[one](size, *spaces) for one in names}
    adds, samples = ({one: [] for one in names} for _ in range(2))

    def add(buffer, chunk):
        for transition in chunk:
            buffer.add(*transition)

    def sample(buffer, calls):
        for _ in range(calls):
            buffer.sample(batch)

    while chunk := list(itertools.islice(transitions, size // 100)):
        for one, buffer in buffers.items():
            adds[one].append(cpu_time(add, buffer, chunk) / len(chunk))
    calls = {one: max(round(0.05 / cpu_time(sample, buffer, 3) * 3), 1) for one, buffer in buffers.items()}
    for _ in range(ROUNDS):
        for one, buffer in buffers.items():
            samples[one].append(cpu_time(sample, buffer, calls[one]) / calls[one])
    return adds, samples


def compare_buffers(*chosen):
    print(f"{'':28}{'bytes each':>11}{'smaller':>9}{'add, us':>10}{'ratio':>7}{'sample, us':>12}{'ratio':>7}")
    for name in [one for one in chosen if one in WORKLOADS] or WORKLOADS:
        # TorchRL's storage is meant for frames, and takes minutes over this many vectors.
        default = [one for one in BUFFERS if one != "TorchRL" or WORKLOADS[name][1] == 32]
        names = list(dict.fromkeys(["SB3", *([one for one in chosen if one in BUFFERS] or default)]))
        with tempfile.TemporaryDirectory() as folder:
            record(name, path := Path(folder, "play"))
            sizes = {}
            for one in names:
                before, after = (status(pid, "RssAnon", "RssShmem") for pid, _ in measured("fill", name, one, path))
                sizes[one] = (after - before) / WORKLOADS[name][0]
            timings = time_buffers(name, names, path)
        for one in names:
            line = f"{name:16}{one:12}{sizes[one]:11,.0f}{sizes['SB3'] / sizes[one]:8.2f}x"
            for times, width in zip(timings, (10, 12), strict=True):
                ratio = statistics.median(ratios(times[one], times["SB3"]))
                line += f"{1e6 * statistics.median(times[one]):{width},.1f}{ratio:7.2f}"
            print(line, flush=True)


def compare_training(*chosen):
    """Two models with one seed take turns. Each keeps its own random state, so they do the very same work."""
    import stable_baselines3 as sb3
    import torch

    from caulk.rl import SB3ReplayBuffer

    torch.set_num_threads(1)
    for name in chosen or (*ATARI, "HalfCheetah"):
        algorithm, policy, steps = (sb3.DQN, "CnnPolicy", 40) if name in ATARI else (sb3.SAC, "MlpPolicy", 20)
        models, states, times = [], [], ([], [])
        for buffer_class in None, SB3ReplayBuffer:
            options = {"buffer_size": 20_000, "learning_starts": 2000, "seed": 0, "device": "cpu"}
            models.append(algorithm(policy, make_env(name), replay_buffer_class=buffer_class, **options).learn(2040))
            states.append((np.random.get_state(), torch.get_rng_state()))
        for turn in range(2 * ROUNDS):
            for which in (0, 1) if turn % 2 else (1, 0):
                np.random.set_state(states[which][0])
                torch.set_rng_state(states[which][1])
                began = time.process_time()
                models[which].learn(steps, reset_num_timesteps=False)
                times[which].append(time.process_time() - began)
                states[which] = np.random.get_state(), torch.get_rng_state()
        same = all(map(torch.equal, *(model.policy.parameters() for model in models)))
        low, middle, high = statistics.quantiles(ratios(times[1], times[0]))
        print(
            f"{name:12}{algorithm.__name__} {sum(times[1]) / sum(times[0]):.3f}x in all; a turn's median {middle:.3f}, "
            f"quartiles {low:.3f} to {high:.3f}; weights {'identical' if same else 'DIFFERENT'}",
            flush=True,
        )


def play_a_million(game, count):
    from ale_py.vector_env import AtariVectorEnv

    from caulk.rl import ReplayBuffer

    def digest(obs, next_obs):
        return hashlib.blake2b(obs.tobytes() + next_obs.tobytes(), digest_size=8).digest()

    count, n_envs, every = int(count), 4, 97
    env = AtariVectorEnv(game, n_envs, num_threads=1, episodic_life=True, autoreset_mode="SameStep")
    buffer, random, digests = ReplayBuffer(count, n_envs=n_envs, seed=0), np.random.default_rng(0), {}
    obs = env.reset(seed=0)[0].copy()
    for step in range(count // n_envs):
        action = random.integers(env.single_action_space.n, size=n_envs)
        following, reward, terminated, truncated, info = env.step(action)
        next_obs, ended = following.copy(), terminated | truncated
        if ended.any():
            next_obs[ended] = info["final_obs"][ended]
        buffer.add(obs, action, reward, next_obs, terminated, truncated)
        if step % every == 0:
            digests |= {step * n_envs + one: digest(obs[one], next_obs[one]) for one in range(n_envs)}
        obs = following.copy()
    seconds = cpu_time(lambda: all(buffer.sample(32) for _ in range(count // 32))) / (count // 32)
    pause(f"{len(buffer):,} transitions of {game} in {buffer.nbytes / 1e6:.0f} MB; sample(32) {seconds * 1e6:.0f} us")
    with tempfile.TemporaryDirectory() as folder:
        seconds = cpu_time(buffer.save, path := Path(folder, "buffer"))
        pause(f"saved {path.stat().st_size / 1e6:.0f} MB in {seconds:.1f} s")
        del buffer
        buffer = ReplayBuffer.load(path)
    right = sum(digest(batch.obs, batch.next_obs) == digests[batch.index[0]] for batch in map(buffer.get, digests))
    pause(f"loaded; {right:,} of {len(digests):,} checked transitions are exact")


def million(game="ms_pacman", count=1_000_000):
    for pid, said in measured("play_a_million", game, count):
        print(f"{said}. The whole process has peaked at {status(pid, 'VmHWM') / 1e6:.0f} MB.", flush=True)


if __name__ == "__main__":
    jobs = {"buffers": compare_buffers, "training": compare_training, "million": million}
    jobs |= {"fill": fill, "play_a_million": play_a_million}
    if not sys.argv[1:] or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    os.chdir(tempfile.gettempdir())  # MuJoCo leaves a log where it runs
    jobs[sys.argv[1]](*sys.argv[2:])
