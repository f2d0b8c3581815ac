"""caulk's overhead on a GPU training loop, from alternating runs. Exits 1 if it is above the target."""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time

TARGET = 1.03
WARM_UP, TIMED = 15, 10  # seconds; censuses are frequent at first


def torch_update():
    import torch

    layers = [torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256), torch.nn.ReLU()]
    net = torch.nn.Sequential(*layers, torch.nn.Linear(256, 1)).cuda()
    optimizer, replay = torch.optim.Adam(net.parameters()), torch.randn(100_000, 64, device="cuda")

    def update():
        loss = net(replay[torch.randint(len(replay), (256,), device="cuda")]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return update


def jax_update():
    import jax
    import jax.numpy as jnp

    def loss(weights, batch):
        return jnp.mean((jax.nn.relu(batch @ weights[0]) @ weights[1]) ** 2)

    @jax.jit
    def descend(weights, batch):
        value, gradients = jax.value_and_grad(loss)(weights, batch)
        return [weight - 1e-6 * gradient for weight, gradient in zip(weights, gradients, strict=True)], value

    replay = jnp.ones((100_000, 64), device=jax.devices("cuda")[0])
    weights = [jnp.ones((64, 256)) / 64, jnp.ones((256, 1)) / 256]

    def update():
        for _ in range(4):
            weights[:], value = descend(weights, replay[:256])
        return float(value)

    return update


def train(framework):
    """Prints the seconds that an update takes. It is a small one, so that the host's share is as large as in RL."""
    import caulk

    caulk.configure(jax_preallocate=False)
    update = {"torch": torch_update, "jax": jax_update}[framework]()
    for length in (WARM_UP, TIMED):
        began, updates = time.perf_counter(), 0
        while time.perf_counter() - began < length:
            caulk.step()
            update()
            updates += 1
    print((time.perf_counter() - began) / updates)


def seconds(framework, watched):
    with tempfile.TemporaryDirectory() as folder:
        tool = ["-m", "caulk", "run", "--out", folder] if watched else []
        done = subprocess.run([sys.executable, *tool, __file__, "--train", framework], capture_output=True, text=True)
    if done.returncode:
        print(done.stderr if watched else done.stderr.strip().rpartition("\n")[2])
    return None if done.returncode else float(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--train", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        return train(options.train)
    worst = 0
    for framework in ("torch", "jax"):
        plain, ratios = [seconds(framework, False)], []
        if plain[0] is None:
            print(f"{framework}: not measured, since it cannot train on a GPU here")
            continue
        for _ in range(options.rounds):
            watched = seconds(framework, True)
            plain.append(seconds(framework, False))
            ratios.append(watched / statistics.mean(plain[-2:]) if watched and all(plain[-2:]) else math.inf)
        worst = max(worst, statistics.median(ratios))
        print(f"{framework}: {statistics.median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f})")
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main())
