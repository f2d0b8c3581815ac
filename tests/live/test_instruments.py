"""One live run for each instrument, since a stored record does not test the probe or the supervisor."""

import pytest
from gpu_tools import jax_script
from known_answers import case, check_known_answer

SCRIPTS = {
    "census of Python objects": "battery_dispatch.py",
    "census of NumPy views": "bandit_breakout.py",
    "census of torch graphs": "curiosity_mountaincar.py",
    "census of JAX arrays": "jax_td_cartpole.py",
    "census of garbage": "montecarlo_pendulum.py",
    "malloc sampler": "qlearning_cartpole_ctypes.py",
    "allocator statistics": "particles_mountaincar.py",
    "ring buffers in the source": "dqn_ring_cartpole.py",
    "row hashes": "float_replay_pong.py",
    "closed envs": "cached_env_pendulum.py",
    "peaks": "shuffle_epochs_cartpole.py",
    "calls of gc.collect": "a2c_collect_cartpole.py",
    "resets and vector envs": "wind_vector_cartpole.py",
    "descriptors": "session_logs_frozenlake.py",
    "spawned workers": "es_actors_spawn.py",
    "pages shared after a fork": "demos_fork_pendulum.py",
    "a healthy run": "pg_vector_cartpole.py",
}


@pytest.mark.parametrize("name", [case(name, id=instrument) for instrument, name in SCRIPTS.items()])
def test_instrument(project, name):
    check_known_answer(project, name, with_twin=False)


@pytest.mark.frameworks
def test_compiles(project):
    leak = project.only_leak("""
        import jax, numpy as np
        from pace import paced
        discount = jax.jit(lambda rewards: jax.numpy.cumsum(rewards[::-1]) / (1 + rewards.std()))
        for step in paced(20, 6):
            discount(np.ones(step + 3, np.float32))
    """)
    assert (leak["kind"], leak["site"]["line"]) == ("recompile", 5)


def test_settings(project):
    [finding] = project.judge("import numpy, os\nos.environ['NUMPY_MADVISE_HUGEPAGE'] = '0'")["findings"]
    assert (finding["kind"], finding["site"]["line"]) == ("late-setting", 2)


@pytest.mark.frameworks
def test_gpu_pools(project, jax_on_a_card):
    findings = project.judge(jax_script(each="kept.append(values)"))["findings"]
    [leak] = [finding for finding in findings if finding["memory"] != "host"]  # which is where the arrays really are
    assert (leak["memory"], leak["holder"], leak["site"]["line"]) == ("cuda:0", "kept[*]", 8)
