"""Scopes with torch, TensorDict and JAX. Each script runs in a process of its own, since a crash is what is feared."""

import pytest

pytestmark = pytest.mark.frameworks

HEADER = """
import copy, pickle, warnings, weakref
import numpy as np, pytest, caulk
warnings.simplefilter("ignore")
"""


def check(project, source):
    project.write(HEADER + source)
    done = project.python("train.py")
    assert (done.returncode, done.stdout) == (0, "ok\n"), done.stderr


def test_forced_tensor_is_freed_and_every_use_raises(project):
    check(
        project,
        """
import torch
from tensordict import TensorDict, lazy_stack
with caulk.scope(force=True) as scope:
    plain, reshaped = scope.own(torch.ones(10)), scope.own(torch.ones(20)[:10])
    base = scope.own(torch.ones(20))
    view = scope.own(base[10:])
    nested = scope.own(TensorDict({"next": {"obs": torch.ones(10)}}))
    stacked = scope.own(lazy_stack([TensorDict({"obs": torch.ones(10)}) for _ in range(2)]))
    strays = [plain, reshaped, base, view, nested["next", "obs"], stacked[1]["obs"]]
    storages = [weakref.ref(tensor.untyped_storage()) for tensor in strays]
assert [storage() for storage in storages] == [None] * 6 and scope.survivors == []
uses = (
    torch.sum, np.asarray, torch.tensor, len, bool, float, copy.deepcopy, pickle.dumps, torch.nn.Parameter,
    torch.nn.Linear(10, 1), torch.Tensor.data_ptr, lambda t: t.shape, lambda t: t.tolist(), lambda t: t.numpy(),
    lambda t: torch.ones(10) + t, lambda t: torch.cat([t, t]), lambda t: t[0], lambda t: t.add_(1), lambda t: t.data,
    lambda t: torch.ones(10).copy_(t), lambda t: torch.ones(3).set_(t), lambda t: t.untyped_storage(),
)
for tensor in strays:
    assert "released" in repr(tensor)
    for use in uses:
        with pytest.raises(RuntimeError, match="released by caulk.scope"):
            use(tensor)
    with pytest.raises(RuntimeError), torch._C.DisableTorchFunction():
        tensor.sum()
assert caulk.top() and caulk.why(plain).holders == ["strays[*]", "plain"]
print("ok")
""",
    )


def test_force_never_touches_what_others_depend_on(project):
    check(
        project,
        """
import torch
net, replay = torch.nn.Linear(3, 1), torch.ones(10, 3)
net(torch.ones(3)).backward()
with caulk.scope() as outer:
    lent = outer.own([torch.ones(3)])[0]
    with caulk.scope(force=True) as scope:
        parameters = scope.own(list(net.parameters()))
        gradient, leaf = scope.own(net.weight.grad), scope.own(torch.ones(3, requires_grad=True))
        saved_input = scope.own(torch.ones(3))
        saved_output = scope.own((net(saved_input) * 0).exp())
        loss = saved_output.sum()
        sliced, viewed, aliased, shared = scope.own([replay[0], torch.ones(6), torch.ones(3), torch.ones(3)])
        view, alias, array = viewed[:3], aliased.detach(), shared.numpy()
        kept = scope.keep(scope.own(torch.ones(6))[:3])
        scope.own([lent, torch.ones(3).to_sparse(), net])
    assert lent.sum() == 3
loss.backward()
for tensor in (gradient, leaf, saved_input, sliced, view, viewed[3:], alias, aliased, array, shared, kept):
    assert tensor.sum() == 3
with caulk.scope(force=True) as hooked, torch.autograd.graph.save_on_cpu():
    loss = hooked.keep(net(hooked.own(torch.ones(3))).sum())
loss.backward()
with caulk.scope(force=True) as referred:
    normal = referred.keep(torch.distributions.Normal(referred.own(torch.ones(3)), 1))
assert normal.mean.sum() == 3
assert saved_output == 1 and net(torch.ones(3)).isfinite() and len(scope.survivors) == 11, scope.survivors
print("ok")
""",
    )


def test_tensors_survivors_and_strictness(project):
    check(
        project,
        """
import torch
log, net, frames = [], torch.nn.Linear(3, 1), np.ones((4, 3), np.float32)
def owned(use):
    log.clear()
    with caulk.scope() as scope:
        log.append(use(scope.own(torch.ones(3))))
    return scope.survivors
assert owned(torch.clone) == []
for use in (lambda t: t[:1], torch.detach, torch.Tensor.numpy):
    assert [path.holder for path in owned(use)] == ["log[*]"]
assert "autograd graph" in str(owned(net)[0])
log.clear()
net(torch.ones(3)).backward()
with caulk.scope(strict=True):
    log += [net.weight.detach(), net.weight.grad, torch.from_numpy(frames[1]), net(torch.ones(3)).item()]
with pytest.raises(RuntimeError, match=r"Tensor float32 \\(1,\\)"), caulk.scope(strict=True):
    log.append(net(torch.ones(3)))
gradient = weakref.ref(net.bias.grad)
assert caulk.why(net.bias.grad).holder == 'net._parameters["bias"].grad'
print("ok")
""",
    )


def test_torchrl_collector_and_the_env_that_it_closes(project):
    check(
        project,
        """
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, SerialEnv
with caulk.scope() as scope:
    env = scope.own(SerialEnv(2, lambda: GymEnv("CartPole-v1")))
    batch = scope.keep(next(iter(scope.own(Collector(env, None, frames_per_batch=8)))))
assert env.is_closed and batch["observation"].isfinite().all()
print("ok")
""",
    )


def test_jax_arrays(project):
    check(
        project,
        """
import jax, jax.numpy as jnp
log = []
with caulk.scope() as scope:
    log.append(scope.own({"params": jnp.ones(3)}))
assert log[0]["params"].sum() == 3 and [path.holder for path in scope.survivors] == ['log[*]["params"]']
with caulk.scope(force=True) as scope:
    stray, viewed, shared, donated = scope.own([jnp.ones(100_000) * n for n in range(1, 5)])
    view, alias = np.asarray(viewed), jax.device_put(shared, jax.devices()[0])
    assert alias is not shared
    donated.delete()
    result = scope.keep(stray + 1)
    scope.own(jax.random.key(0))
for use in (jnp.sum, np.asarray, jax.jit(lambda x: x + 1)):
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        use(stray)
assert (view.mean(), alias.mean(), shared.mean(), result.mean()) == (2, 3, 3, 2)
with pytest.raises(RuntimeError, match=r"jax.Array float32 \\(5,\\)"), caulk.scope(strict=True):
    log.append(jnp.ones(5))
print("ok")
""",
    )
