"""Where oneDNN's cache of kernels by shape ends under torch on a CPU, and what its settings do. caulk is not involved.

Each case trains on ever new shapes of about the same size in a process of its own, and then on the last few again.
"""

import os
import subprocess
import sys
import time

CAPACITY, IDEEP_CAPACITY = "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"
MARKS = (25, 50, 100, 200, 400, 600, 800, 1100, 1400)  # distinct shapes
REPEATED, ROUNDS = 20, 5
LAYERS = ("LSTM", "Conv1d", "Conv2d")
SETTINGS = ({}, {CAPACITY: "64"}, {CAPACITY: "0"}, {IDEEP_CAPACITY: "1"}, {CAPACITY: "64", IDEEP_CAPACITY: "64"})
MOMENTS = ("launch", "import", "first call")  # after which the settings are made


def resident():
    with open("/proc/self/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))


def layer_and_shapes(name):
    """The largest shape comes first, so that temporaries do not grow."""
    from torch import nn

    pairs = sorted(((rows, length) for rows in range(2, 22) for length in range(8, 79)), key=lambda p: -p[0] * p[1])
    if name == "LSTM":
        return nn.LSTM(4, 64, batch_first=True), [(rows, length, 4) for rows, length in pairs]
    if name == "Conv1d":
        return nn.Conv1d(16, 32, 5), [(rows, 16, length) for rows, length in pairs]
    return nn.Conv2d(4, 16, 3), [(rows, 4, 16, length) for rows, length in pairs]


def measure(name, moment, *assignments):
    def assign(now):
        os.environ.update(assignment.split("=") for assignment in assignments if moment == now)

    def train(shape):
        output = layer(torch.ones(shape))
        (output[0] if name == "LSTM" else output).sum().backward()

    assign("launch")
    import torch

    assign("import")
    torch.set_num_threads(1)
    layer, shapes = layer_and_shapes(name)
    train(shapes[0])
    assign("first call")
    before, grown = resident(), []
    for count, shape in enumerate(shapes[1 : MARKS[-1] + 1], 1):
        train(shape)
        if count in MARKS:
            grown.append(f"{(resident() - before) / 1e6:.0f}")
    began = time.process_time()
    for shape in shapes[MARKS[-1] - REPEATED : MARKS[-1]] * ROUNDS:
        train(shape)
    print(*grown, f"{1e3 * (time.process_time() - began) / REPEATED / ROUNDS:.2f}", sep=" | ", end=" |\n")


def main():
    print("| Layer | Settings | Made after |", *(f"MB at {mark} |" for mark in MARKS), "ms a known shape |")
    print("|---" * (len(MARKS) + 4) + "|")
    cases = [(settings, MOMENTS[0]) for settings in SETTINGS] + [(SETTINGS[-1], moment) for moment in MOMENTS[1:]]
    for name in sys.argv[1:] or LAYERS:
        for settings, moment in cases:
            assignments = [f"{key}={value}" for key, value in settings.items()]
            print("|", name, "|", " ".join(assignments), "|", moment, "|", end=" ", flush=True)
            subprocess.run([sys.executable, __file__, "--measure", name, moment, *assignments], check=True)


if __name__ == "__main__":
    measure(*sys.argv[2:]) if "--measure" in sys.argv else main()
