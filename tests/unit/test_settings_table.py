"""The table of memory settings, and the values that it refuses."""

import pytest

import caulk
from caulk import settings
from caulk.probe import environment


def test_probe_listens_for_every_setting():
    assert all(name.startswith(environment._PREFIXES) for name in settings.SETTINGS)


@pytest.mark.parametrize(
    "reader, values, name",
    [
        ("JAX", dict.fromkeys(settings.FRACTIONS, "0.5"), settings.FRACTIONS[0]),
        ("JAX", {settings.FRACTIONS[1]: "0.5", settings.ALLOCATOR: "platform"}, settings.FRACTIONS[1]),
        ("JAX", {settings.FRACTIONS[0]: "50%"}, settings.FRACTIONS[0]),
        ("JAX", {settings.FRACTIONS[0]: ".50", settings.PREALLOCATE: "0", settings.ALLOCATOR: "BFC"}, None),
        ("JAX", {settings.ALLOCATOR: "address"}, None),
        ("JAX", {settings.ALLOCATOR: "pool"}, settings.ALLOCATOR),
        ("TensorFlow", {"TF_FORCE_GPU_ALLOW_GROWTH": "True"}, "TF_FORCE_GPU_ALLOW_GROWTH"),
        ("JAX", {settings.FRACTIONS[0]: "1e-1"}, None),
        ("JAX", {settings.FRACTIONS[0]: "50"}, settings.FRACTIONS[0]),
        ("Python", {"PYTHONMALLOC": "jemalloc"}, "PYTHONMALLOC"),
        ("torch", {"TF_FORCE_GPU_ALLOW_GROWTH": "True"}, None),
    ],
)
def test_faults(reader, values, name):
    assert [fault.name for fault in settings.faults(reader, values)] == [name] * bool(name)


@pytest.mark.parametrize(
    "options, error",
    [
        ({"jax_preallocate": "false"}, TypeError),
        ({"jax_memory_fraction": 15}, ValueError),
        ({"jax_memory_fraction": float("nan")}, ValueError),
        ({"malloc_arenas": 0}, ValueError),
        ({"malloc_arenas": 2.0}, TypeError),
    ],
)
def test_configure_refuses_bad_values(options, error):
    with pytest.raises(error, match=next(iter(options))):
        caulk.configure(**options)
