"""What counting adds to one call of an env's step: the best of alternating repeats."""

import subprocess
import sys
import tempfile
import timeit

ROUNDS, REPEATS, CALLS = 5, 40, 5000
TOOLS = {"plain": [], "caulk": ["-m", "caulk", "run", "--out", "run"]}


def steps():
    """Calls that do nothing else, so that only the counting is timed."""
    import gymnasium as gym

    class Idle(gym.Env):
        def step(self, action):
            return 0, 0.0, False, False, {}

    bare, wrapped = Idle(), gym.Wrapper(gym.Wrapper(gym.Wrapper(Idle())))
    return {"a bare env": lambda: bare.step(0), "an env in three wrappers": lambda: wrapped.step(0)}


def time_calls():
    for call in steps().values():
        print(1e9 * min(timeit.repeat(call, number=CALLS, repeat=REPEATS)) / CALLS)


def nanoseconds(tool):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *TOOLS[tool], __file__, "--time"]
        return list(map(float, subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.split()))


def main():
    rounds = [{tool: nanoseconds(tool) for tool in TOOLS} for _ in range(ROUNDS)]
    for index, name in enumerate(steps()):
        plain, watched = (min(times[tool][index] for times in rounds) for tool in TOOLS)
        print(f"{name}: {plain:.0f} ns plain, {watched - plain:+.0f} ns under caulk")


if __name__ == "__main__":
    time_calls() if "--time" in sys.argv else main()
