"""Steps an env inside each of JAX's transforms and callbacks, and beside results that are still pending."""

import os
import sys

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from scenarios import main, scenario, step

mesh, rows = Mesh(np.array(jax.devices("cpu")), ("x",)), PartitionSpec("x")
weights = jnp.arange(12.0).reshape(4, 3)
SCALAR = jax.ShapeDtypeStruct((), np.float32)


def odd_arrays():
    deleted = jnp.ones(5)
    deleted.delete()
    one_device = NamedSharding(Mesh(np.array(jax.devices("cpu")[:1]), ("x",)), rows)
    sharded = [jax.device_put(np.ones((2, 99)), sharding) for sharding in (one_device, NamedSharding(mesh, rows))]
    return deleted, sharded, jax.random.key(0), jnp.ones(0), jnp.ones(3, jnp.int4), np.asarray(weights)


kept = odd_arrays()


@scenario
def no_python_runs_in_a_census():
    """Bytecode would let signal handlers and other threads run in the middle of it."""
    fresh, files = odd_arrays(), set()
    fresh += (jax.device_put(np.ones((2, 77)), NamedSharding(mesh, rows)), jnp.ones(78) + 1)
    sys.setprofile(lambda frame, event, argument: files.add(frame.f_code.co_filename))
    step()
    sys.setprofile(None)
    return [file for file in files if "jax" in file.split(os.sep)]


@scenario
def jit_grad_and_vmap():
    def loss(x):
        return step(jnp.tanh(x)).sum()

    return jax.jit(jax.vmap(jax.grad(loss)))(weights).tolist(), str(jax.make_jaxpr(loss)(weights))


@scenario
def scan_with_leak_check():
    with jax.checking_leaks():
        return jax.lax.scan(lambda total, row: (step(total + row.sum()), None), 0.0, weights)[0].item()


@scenario
def shard_map():
    mapped = jax.shard_map(lambda x: jax.lax.psum(step(x), "x"), mesh=mesh, in_specs=rows, out_specs=PartitionSpec())
    x = np.asarray(weights)
    return mapped(x).tolist(), jax.jit(mapped)(x).tolist()


@scenario
def transfer_guard():
    with jax.transfer_guard("disallow_explicit"):
        return step(1)


@scenario
def donation():
    def add(x):
        return x + io_callback(lambda: step(np.float32(1)), SCALAR)

    update, state, old = jax.jit(add, donate_argnums=0), jnp.zeros((300, 300)), []
    for _ in range(2):
        old.append(state)
        state = update(state)
        step()
    return [array.is_deleted() for array in old], state.sum().item()


@scenario
def callbacks():
    logged = []

    def update(x):
        jax.debug.callback(lambda mean: logged.append(step(float(mean))), x.mean())
        x += jax.pure_callback(lambda mean: step(np.float32(mean)), SCALAR, x.mean())
        return x + io_callback(lambda: step(np.float32(1)), SCALAR, ordered=True)

    result = jax.jit(update)(weights).tolist()
    jax.effects_barrier()
    return result, logged


@scenario
def pending_result_whose_callback_needs_the_gil():
    """The update waits for a slow product, so it runs on XLA's threads, and is still pending at the step."""
    logged = []

    def update(x):
        jax.debug.callback(lambda mean: logged.append(float(mean)), x.mean())
        return x + 1

    product, update, large = jax.jit(lambda x: jnp.tanh(x @ x @ x)), jax.jit(update), jnp.ones((700, 700))
    for _ in range(4):
        large = update(product(large))
        step()
    jax.effects_barrier()
    return logged, large.mean().item()


main()
