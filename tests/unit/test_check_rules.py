"""Each rule on planted faults and their healthy twins.

A script marks what it must give with `# <- kind` or `# <- kind note`. Every other line must stay silent.
"""

import json
import re
import textwrap
from pathlib import Path

import pytest
from paths import CASES

from caulk.check.checker import check

SET = 'os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"'
LATE = f"{SET}  # <- late-setting"


def scripts(text):
    """Split at `=== title`. Within a script, `--- path` starts another file of its project."""
    parts = re.split(r"^=== (.*)\n", text.replace("$SET", SET).replace("$LATE", LATE), flags=re.MULTILINE)
    return pytest.mark.parametrize("script", parts[2::2], ids=parts[1::2])


@pytest.fixture
def verify(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def verify(script, prelude=""):
        parts = re.split(r"^--- (.*)\n", f"--- train.py\n{textwrap.dedent(prelude)}\n{script}", flags=re.MULTILINE)
        expected = []
        for name, text in zip(parts[1::2], parts[2::2], strict=True):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
            for number, line in enumerate(text.splitlines(), 1):
                if mark := re.search(r"# <- (\S+)( note)?", line):
                    expected.append((Path(name), number, mark[1], bool(mark[2])))
        result = check([Path()])
        assert not result.unreadable
        found = [(Path(f.site.file), f.site.line, f.kind, f.severity == "note") for f in result.findings]
        assert sorted(found) == sorted(expected)

    return verify


@scripts("""
=== before the imports
$SET
import jax
jax.devices()
=== after an import
import sbx
$LATE note
=== after a backend call
import jax.numpy as xp
ZEROS = xp.zeros(3)
$LATE
=== after calls that start nothing
import jax, optax
f = jax.jit(abs)
optax.adam(1e-3), jax.numpy.dtype("float32")
$LATE note
=== every way to assign
from jax.random import key as k
from os import environ as env, putenv
import os as system
k(0)
NAME, TABLE = "XLA_CLIENT_MEM_FRACTION", {"TF_CPP_MIN_LOG_LEVEL": "3", "MALLOC_ARENA_MAX": "2"}
env[NAME] = ".5"  # <- late-setting
system.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "platform")  # <- late-setting
env.update(XLA_PYTHON_CLIENT_PREALLOCATE="0")  # <- late-setting
env.update({"CUDA_VISIBLE_DEVICES": "0", "MUJOCO_GL": "egl"})  # <- late-setting
putenv("XLA_PYTHON_CLIENT_MEM_FRACTION", ".3")  # <- late-setting
os.environ |= dict(MALLOC_TOP_PAD_="1")  # <- late-setting
for name, value in TABLE.items():
    env[name] = value  # <- late-setting
=== a copy of the environment
import jax
jax.devices()
env = os.environ.copy()
env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
=== another framework's setting
import torch
torch.zeros(1).cuda()
$SET
=== order of calls, not of lines
def train():
    import jax
    jax.devices()
def configure():
    $SET
if __name__ == "__main__":
    configure()
    train()
=== order of calls, reversed
def configure():
    $LATE
def train():
    import jax
    jax.devices()
if __name__ == "__main__":
    train()
    configure()
=== a class body
import jax.numpy as jnp
class Config:
    scale = jnp.ones(3)
$LATE
=== a default argument
import jax
def act(key=jax.random.PRNGKey(0)): ...
$LATE
=== bodies that have not run
import jax
def act():
    return jax.devices()
def keys():
    yield jax.random.key(0)
later, stream = lambda: jax.devices(), keys()
$LATE note
=== a constructor and a method
import jax
class Base:
    def __init__(self):
        self.key = jax.random.key(0)
class Agent(Base):
    def __init__(self):
        super().__init__()
    def configure(self):
        $LATE
Agent().configure()
=== an SBX model
from sbx import CrossQ
model = CrossQ("MlpPolicy", "HalfCheetah-v5")
$LATE
=== a subclass of an SBX model
import sbx
class Mine(sbx.SAC):
    def __init__(self):
        super().__init__("MlpPolicy", "Pendulum-v1")
Mine()
$LATE
=== a backend call on one path only
import jax
def report(verbose):
    if not verbose:
        return
    jax.devices()
report(os.getenv("V"))
if os.getenv("DEBUG"):
    jax.devices()
for item in os.listdir():
    jax.devices()
os.getenv("X") and jax.devices()
$LATE note
=== a backend call on every path
import jax
if os.getenv("GPU"):
    jax.devices()
elif os.getenv("CPU"):
    jax.random.key(0)
else:
    raise SystemExit
$LATE
=== in the other branch
if os.getenv("A"):
    import jax
    jax.devices()
else:
    $SET
=== imports for types only
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    import jax
$SET
=== repeated after it took effect
$SET
import jax
jax.devices()
$SET
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
=== saved and restored
saved = os.environ.get("CUDA_VISIBLE_DEVICES")
os.environ["CUDA_VISIBLE_DEVICES"] = ""
import jax
jax.devices()
os.environ["CUDA_VISIBLE_DEVICES"] = saved
=== a sweep over a setting
for fraction in (0.2, 0.4):
    $SET
    os.environ["XLA_CLIENT_MEM_FRACTION"] = str(fraction)  # <- late-setting
    import jax
    jax.devices()
=== torch
import torch
os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"  # <- late-setting note
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
os.environ["CUDA_VISIBLE_DEVICES"] = "1"  # <- late-setting
net = torch.nn.Linear(1, 1).to(device)
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"  # <- late-setting
=== the backend of torch, which is chosen at import
import torch
os.environ["PYTORCH_ALLOC_CONF"] = "backend:cudaMallocAsync"  # <- late-setting
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:native"  # <- late-setting note
=== an SB3 model
from stable_baselines3 import PPO
PPO("MlpPolicy", "CartPole-v1", device="cpu")
os.environ["CUDA_VISIBLE_DEVICES"] = "1"  # <- late-setting note
PPO("MlpPolicy", "CartPole-v1")
os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"  # <- late-setting
=== for a subclass of Process
import multiprocessing
class Actor(multiprocessing.Process):
    def __init__(self):
        super().__init__()
os.environ["MALLOC_ARENA_MAX"] = "2"
Actor().start()
=== JAX kept off the GPU
os.environ["JAX_PLATFORMS"] = "cpu"
import jax
jax.devices()
os.environ["CUDA_VISIBLE_DEVICES"] = "1"  # <- late-setting note
=== read at import
import gymnasium
os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"  # <- late-setting
=== read at the start of the process
import subprocess
os.environ["MALLOC_ARENA_MAX"] = "2"  # <- late-setting
subprocess.check_output(["git", "rev-parse", "HEAD"])
=== for a re-exec
import sys
if "MALLOC_ARENA_MAX" not in os.environ:
    os.environ["MALLOC_ARENA_MAX"] = "2"
    os.execv(sys.executable, [sys.executable, *sys.argv])
=== for children
import jax, multiprocessing as mp
def worker():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
jax.devices()
os.environ["MALLOC_ARENA_MAX"] = "2"
$SET
context = mp.get_context("spawn")
context.Process(target=worker).start()
=== for env workers
import jax
from stable_baselines3.common.vec_env import SubprocVecEnv
jax.devices()
os.environ["MALLOC_ARENA_MAX"] = "2"
$LATE note
make_vec_env("Ant-v5", vec_env_cls=SubprocVecEnv)
=== a function that nothing here calls
import jax
def objective(trial):
    jax.random.key(0)
    $LATE
=== a main that a library calls
import jax
from absl import app
KEY = jax.random.key(0)
def main(_):
    $LATE
app.run(main)
=== a value that does not turn it off
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "FALSE"  # <- late-setting
=== a backend call in an imported module
from agents.nets import build
$LATE
--- agents/__init__.py
--- agents/nets.py
from . import constants
--- agents/constants.py
from .nets import *
import jax.numpy as jnp
EYE = jnp.eye(3)
=== a setting in an imported module
import jax
jax.devices()
import config
--- config.py
import os
$LATE
=== a module of settings that comes first
import config
import jax, subprocess
jax.devices()
import helpers
subprocess.run(["python", "other.py"])
--- config.py
import os
$SET
os.environ["MALLOC_ARENA_MAX"] = "2"
--- helpers.py
import config
=== the main block of an imported module
import demo
$SET
--- demo.py
if __name__ == "__main__":
    import jax
    jax.devices()
=== a src layout and a re-export
--- pyproject.toml
--- scripts/run.py
import os
import lab
lab.seed()
$LATE
--- src/lab/__init__.py
from .tools.rng import *
--- src/lab/tools/rng.py
from jax import random
def seed():
    return seed() if random.key(0) is None else 0
""")
def test_late_setting(verify, script):
    verify(script, "import os")


@scripts("""
=== two libraries
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback as EvalCallback  # <- shadowed-import note
import numpy as np
import jax.numpy as np  # <- shadowed-import note
from stable_baselines3.ppo import MlpPolicy
from stable_baselines3.dqn import MlpPolicy  # <- shadowed-import note
=== the project's own
from stable_baselines3.common.callbacks import EvalCallback
from callbacks import EvalCallback  # <- shadowed-import note
--- callbacks.py
class EvalCallback: ...
=== a star
from stable_baselines3.common.callbacks import EvalCallback, BaseCallback
from callbacks import *  # <- shadowed-import note
EvalCallback(BaseCallback)
--- callbacks.py
from stable_baselines3.common.callbacks import BaseCallback
class EvalCallback(BaseCallback): ...
=== the same object
import os, os.path
import torch.nn as nn
from torch import nn
from stable_baselines3 import PPO
from stable_baselines3.ppo import PPO
from tools import PPO
from typing import Sequence
from collections.abc import Sequence
--- tools.py
from stable_baselines3 import PPO
=== alternatives
try:
    import gymnasium as gym
except ImportError:
    import gym
if TYPE_CHECKING:
    from sbx import SAC
else:
    from stable_baselines3 import SAC
from stable_baselines3 import PPO
if use_jax:
    from sbx import PPO
def other():
    from sbx import PPO
=== one after the other
from stable_baselines3 import PPO
PPO("MlpPolicy", "CartPole-v1").learn(1000)
from sbx import PPO
""")
def test_shadowed_import(verify, script):
    verify(script)


@scripts("""
=== in a step loop
from torch.cuda import empty_cache as release
while True:
    obs, reward, done, _, _ = env.step(0)
    gc.collect()  # <- wasted-cleanup
    jax.clear_caches()  # <- wasted-cleanup
    if torch.cuda.is_available():
        release()  # <- wasted-cleanup
    if done:
        gc.collect()  # <- wasted-cleanup
=== in an update loop
for batch in loader:
    net(batch).backward()
    torch.cuda.empty_cache()  # <- wasted-cleanup
=== in an episode loop with no telling name
def play(env):
    env.reset()
    while not env.step(0)[2]:
        pass
for i in range(1000):
    play(env)
    gc.collect()  # <- wasted-cleanup
=== at the end of an episode, on the way out
for episode in range(1000):
    for t in range(200):
        _, _, done, _ = env.step(0)
        if done:
            gc.collect()  # <- wasted-cleanup
            break
=== through helpers
from tools import Agent
def train(agent):
    for step in range(10**6):
        if step > args.learning_starts:
            agent.update()
train(Agent())
--- tools.py
import gc
def free():
    gc.collect()  # <- wasted-cleanup
class Agent:
    def update(self):
        if len(self.replay) < self.batch_size:
            return
        free()
=== in methods that a library calls
from stable_baselines3.common.callbacks import BaseCallback
class Tidy(BaseCallback):
    def _on_step(self):
        gc.collect()  # <- wasted-cleanup
        return True
    def _on_training_end(self):
        gc.collect()
class Rationed(BaseCallback):
    def _on_step(self):
        if self.n_calls % 10_000:
            return True
        gc.collect()
class Wrapper(gym.Wrapper):
    def step(self, action):
        gc.collect()  # <- wasted-cleanup
=== over a collector
from torchrl.collectors import Collector
collector = Collector(env, policy)
for index, data in enumerate(collector):
    gc.collect()  # <- wasted-cleanup
=== once a trial
from stable_baselines3 import PPO
for i in range(20):
    model = PPO("MlpPolicy", "CartPole-v1")
    model.learn(10_000)
    gc.collect()
for rate in rates:
    env = gym.make("CartPole-v1")
    env.reset()
    for step in range(1000):
        env.step(0)
    gc.collect()
for seed in range(5):
    env.reset(seed=seed)
    while not env.step(0)[2]:
        pass
    torch.cuda.empty_cache()
=== at an end with no telling name
for i in range(10**6):
    o, r, a, b, info = env.step(0)
    if a or b:
        gc.collect()  # <- wasted-cleanup
    if r:
        gc.collect()
=== once a trial that sets nothing up
def evaluate():
    env.reset()
    while not env.step(0)[2]:
        pass
for path in checkpoints:
    evaluate()
    gc.collect()
for run in range(30):
    evaluate()
    gc.collect()
for attempt in range(3):
    loss.backward()
    gc.collect()
=== once a rollout
while steps < 10**6:
    for t in range(2048):
        env.step(0)
    gc.collect()
=== once an epoch, or in no training loop
for epoch in range(10):
    for batch in loader:
        net(batch).backward()
    scheduler.step(epoch)
    torch.cuda.empty_cache()
for path in paths:
    convert(path)
    gc.collect()
for step in pipeline:
    gc.collect()
=== rarely
EVERY = 2
for step in range(10**6):
    try:
        env.step(0)
    except torch.cuda.OutOfMemoryError:
        torch.cuda.empty_cache()
    if step % 1000 == 0 or memory() > limit or torch.cuda.memory_allocated() > limit:
        gc.collect()
    if done and episode % 100 == 0:
        gc.collect()
    if step % EVERY == 0:
        gc.collect()  # <- wasted-cleanup
    gc.collect(0)
    env.empty_cache()
    if done:
        gc.collect()
        break
    if step % args.every != 0:
        continue
    gc.collect()
else:
    gc.collect()
=== a comparison with the last episode, or the number done
for episode in range(n):
    if episode == n - 1:
        gc.collect()
    if steps_done > limit:
        gc.collect()
    if steps_done == limit:
        gc.collect()
""")
def test_wasted_cleanup(verify, script):
    verify(script, "import gc, jax, torch, gymnasium as gym")


@scripts("""
=== new functions
for step in range(1000):
    x = jax.jit(lambda x: x + step)(x)  # <- recompile
    update = jit(partial(loss, rate=0.1))  # <- recompile
    x = update(x)
    gradient = jax.grad(loss)
    x = jax.jit(gradient)(x)  # <- recompile
=== nested definitions
while x < 1:
    @jax.jit  # <- recompile
    def one(x): ...
    @partial(jax.jit, static_argnums=1)  # <- recompile
    def two(x, n): ...
    def three(x): ...
    x = one(x) + two(x, 1) + jit(three)(x)  # <- recompile
=== through a method
class Agent:
    def forward(self, x): ...
    def act(self, x):
        return jax.jit(self.forward)(x)  # <- recompile
agent = Agent()
while True:
    env.step(agent.act(0))
=== a flax module's apply, now and then
import flax.linen as nn
class Net(nn.Module): ...
net = Net()
for step in range(10**6):
    if step % args.eval_every == 0:
        jax.jit(net.apply)(params, obs)  # <- recompile
=== through a factory
def make_update(rate):
    @jax.jit  # <- recompile
    def update(x): ...
    return update
for batch in loader:
    make_update(0.1)(batch)
=== once an episode
def play():
    act = jax.jit(lambda obs: obs)  # <- recompile
    for t in range(200):
        env.step(act(0))
for episode in range(500):
    play()
=== over anything
for x in xs:
    jax.jit(lambda y: y * x)(x)  # <- recompile
=== the same function again
double = lambda x: 2 * x
for step in range(1000):
    x = jax.jit(loss)(x) + jax.jit(double)(x) + jax.jit(jax.numpy.sin)(x)
=== a table of functions
table, row = {}, []
for size in range(8):
    table[size] = jax.jit(partial(loss, rate=size))
    row.append(jax.jit(lambda x: x))
    made = jax.jit(lambda x: x)
    made(0)
    table[-size] = made
others = {size: jax.jit(partial(loss, rate=size)) for size in range(8)}
=== cached
@functools.lru_cache
def compiled(size):
    return jax.jit(partial(loss, rate=size))
@jax.jit
def outer(x):
    return jax.jit(lambda x: x)(x)
update = None
for step in range(1000):
    if update is None:
        update = jax.jit(lambda x: x)
    compiled(3)(update(outer(0)))
=== once a trial
def train(rate):
    update = jax.jit(partial(loss, rate=rate))
    for step in range(1000):
        update(0)
for i in range(10):
    train(i)
for seed in range(3):
    jax.jit(lambda x: x + seed)(0)
for rate in (0.1, 0.01):
    jax.jit(partial(loss, rate=rate))(0)
""")
def test_recompile(verify, script):
    verify(
        script, "import functools, jax\nfrom functools import partial\nfrom jax import jit\ndef loss(x, rate=1): ..."
    )


@scripts("""
=== kept after backward
total, mean, losses, logs = 0, 0, [], {}
for step, batch in enumerate(loader):
    loss = anything(batch)
    loss.backward()
    total += loss * len(batch)  # <- autograd
    mean = 0.9 * mean + 0.1 * loss  # <- autograd
    losses.append(loss.cpu())  # <- autograd
    logs["all"].append({"step": step, "loss": loss})  # <- autograd
    logs[step] = loss  # <- autograd
=== without the graph
total, losses = 0, []
for batch in loader:
    loss = net(batch).mean()
    loss.backward()
    total += loss.item() + float(loss) + loss.data
    losses.append((loss.detach().cpu(), loss.tolist(), f"{loss}", loss > 0))
    with torch.no_grad():
        total += loss
    loss = loss.item()
    losses.append(loss)
=== a sum for one backward pass
total = 0
for batch in loader:
    loss = net(batch).mean()
    loss += net(batch).abs().sum()
    total += loss
(total / 10).backward()
=== lists for one backward pass
log_probs, values = [], []
for t in range(200):
    log_probs.append(torch.distributions.Categorical(logits=net(obs)).log_prob(action))
    values.append(net(obs))
terms = []
for log_prob, gain in zip(log_probs, gains):
    terms.append(-log_prob * gain)
loss = torch.cat(terms).sum() + sum(value**2 for value in values)
loss.backward()
=== handed on
def rollout(out):
    values, others = [], []
    for t in range(200):
        values.append(net(obs))
        others.append(net(obs))
        out.append(net(obs))
    learn(others)
    return torch.stack(values)
rollout([])
=== an attribute
class Agent:
    def update(self, batch):
        loss = anything(batch)
        self.scaler.scale(loss).backward()
        self.losses.append(loss)  # <- autograd
        self.latest = loss
    def act(self, obs):
        self.saved.append(net(obs))
    def finish(self):
        torch.stack(self.saved).sum().backward()
=== returned by a function
def update(batch):
    loss = anything(batch)
    loss.backward()
    return loss, loss.item()
history = []
for batch in loader:
    loss, number = update(batch)
    history.append(number)
    history.append(loss)  # <- autograd
    history.append(update(batch)[1])
=== a validation loop
criterion = torch.nn.MSELoss()
def validate():
    total = 0
    for x, y in loader:
        total += criterion(net(x), y)  # <- autograd
    print(total / len(loader))
validate()
=== validation with gradients off
@torch.inference_mode()
def decorated():
    total = 0
    for x in loader:
        total += net(x).sum()
def plain():
    total = 0
    for x in loader:
        total += net(x).sum()
decorated()
with torch.no_grad():
    plain()
=== emptied on every pass
for batch in loader:
    parts = []
    loss = anything(batch)
    loss.backward()
    parts.append(loss)
    with torch.autocast('cuda'):
        total = 0
        total += loss
=== no graph in sight
rewards, actions = [], []
for step in range(1000):
    loss = numpy_loss(step)
    rewards.append(loss + frozen(obs))
    actions.append(net(obs).argmax())
    actions.append(torch.distributions.Categorical(logits=net(obs)).sample())
=== a term of the loss
log = []
for batch in loader:
    value_loss = torch.nn.functional.mse_loss(critic(batch), target)
    other_loss, loss_weight = 0.0, schedule.mean()
    loss = loss_weight * value_loss + other_loss
    loss.backward()
    log.append((loss_weight, other_loss))
    log.append(value_loss)  # <- autograd
=== a model with no optimizer
other, losses = torch.nn.Linear(4, 1), []
for x, y in loader:
    losses.append(torch.nn.functional.mse_loss(other(x), y))  # <- autograd
=== kept or spent, by an option
def losses(keep):
    kept = []
    for batch in loader:
        loss = anything(batch)
        if keep:
            kept.append(loss)
        else:
            loss.backward()
    return kept
=== a hand-written backward pass
total = 0
for batch in loader:
    error = predict(batch) - batch.target
    layers.backward(error)
    total += error
=== a library's buffer, and a frozen model
buffer, values, outputs = make_buffer(), [], []
critic = torch.nn.Linear(4, 1)
torch.optim.SGD(critic.parameters())
for parameter in critic.parameters():
    parameter.requires_grad = False
for batch in loader:
    buffer.append(net(batch))
    values.append(net(batch))
    outputs.append(critic(batch))
buffer.extend(values)
buffer.learn()
=== a sum over a few minibatches
for batch in loader:
    total = 0
    for part in range(4):
        loss = net(batch[part]).sum()
        loss.backward()
        total += loss
    print(total.item())
=== a logger that may detach
class Meter:
    def append(self, value):
        self.total += float(value)
meter = Meter()
for batch in loader:
    loss = anything(batch)
    loss.backward()
    meter.append(loss)
""")
def test_autograd(verify, script):
    verify(script, "import torch\nnet = torch.nn.Linear(4, 2)\noptimizer = torch.optim.Adam(net.parameters())")


@scripts("""
=== comments
for step in range(100):
    # caulk: ignore[wasted-cleanup]
    gc.collect()
    gc.collect()  # <- wasted-cleanup
    gc.collect()  # caulk: ignore
    gc.collect()  # noqa  # caulk: ignore[autograd, wasted-cleanup] the simulator needs it
    gc.collect(
    )  # caulk: ignore[wasted-cleanup]
    gc.collect()  # caulk: ignore[autograd]  # <- wasted-cleanup
    gc.collect()  # caulk: ignored  # <- wasted-cleanup
""")
def test_silencing(verify, script):
    verify(script, "import gc")


def test_known_answer_scripts_get_nothing_but_their_own_fault():
    truth = json.loads((CASES / "truth.json").read_text())
    findings = check([CASES]).findings
    assert findings
    for finding in findings:
        answer = truth[Path(finding.site.file).name]
        kinds = answer["kinds"] + ["wasted-cleanup"] * ("cycle" in answer["kinds"])  # only a run shows what it frees
        assert finding.kind in kinds and finding.site.line in answer["lines"]
