"""Draws an example's learning curves beside its memory: python curves.py RUN_FOLDER PICTURE NAME..."""

import csv
import sys
from pathlib import Path

from matplotlib.figure import Figure

folder, picture, *names = sys.argv[1:]
with Path(folder, "progress.csv").open(newline="") as file:
    rows = list(csv.DictReader(file))
names += [name for name in rows[0] if name.startswith("memory/")]
figure = Figure(figsize=(3.4 * len(names), 2.6), layout="constrained")
for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
    steps, values = zip(*((int(row["step"]) / 1000, float(row[name])) for row in rows if row[name]), strict=True)
    axes.plot(steps, values, marker="." if len(steps) < 30 else "")
    axes.set(title=name, xlabel="thousands of env steps", yscale="log" if "loss" in name else "linear")
    axes.spines[["top", "right"]].set_visible(False)
    if name.startswith("memory/"):
        axes.set_ylim(0, 1.15 * max(values))
figure.savefig(picture, dpi=80)
