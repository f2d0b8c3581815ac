"""What the census reads from torch's and JAX's C++ objects is what their own accessors say."""

import json

import pytest

pytestmark = pytest.mark.frameworks

CENSUS = """
    import json
    from caulk.probe import heap_query
    from caulk.record.census import Node

    def show(*names):
        nodes = [Node(*row) for row in json.loads(heap_query.census())["nodes"]]
        print(json.dumps({node.name: node._asdict() for node in nodes if node.name in names and not node.library}))
"""
SMALL_PARTS = 2000  # bytes of an array's objects, beside its data


def nodes_of(project, source):
    project.write(CENSUS, "census.py")
    done = project.python(project.write(source))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_tensors_have_their_size_shape_gradient_and_graph(project):
    pytest.importorskip("torch")
    nodes = nodes_of(
        project,
        """
        import torch
        from census import show
        class Dispatching(torch.Tensor):
            __torch_dispatch__ = classmethod(lambda *arguments, **options: 1 / 0)
        frames = torch.ones(100, 10, 100, dtype=torch.bfloat16)
        many_axes = torch.ones(2, 3, 4, 5, 6, 7, 8, dtype=torch.int64)
        row = torch.ones(100, 1000)[3]
        weights = torch.ones(50_000, requires_grad=True)
        weights.sum().backward()
        subclass = torch.Tensor._make_subclass(Dispatching, torch.ones(60_000))
        chained = torch.ones(20_000, requires_grad=True)
        for _ in range(700):
            chained = chained + 1
        show("frames", "many_axes", "row", "weights", "subclass", "chained")
        """,
    )
    data = {"frames": 200_000, "many_axes": 8 * 40_320, "row": 400_000, "weights": 400_000, "subclass": 240_000}
    assert {name: nodes[name]["bytes"] for name in data} == pytest.approx(data, abs=SMALL_PARTS)
    details = [nodes[name]["detail"] for name in ("frames", "many_axes", "row")]
    assert details == ["bfloat16 (100, 10, 100)", "int64 (2, 3, 4, 5, 6, 7, 8)", "float32 (1000,)"]
    assert nodes["row"]["pinned"] == pytest.approx(396_000, abs=SMALL_PARTS)
    assert [nodes[name]["graph_nodes"] for name in ("weights", "chained")] == [0, 700]


def test_oldest_tensor_of_a_chain_carries_it_through_custom_functions_too(project):
    pytest.importorskip("torch")
    nodes = nodes_of(
        project,
        """
        import torch
        from census import show
        class Same(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x.clone())
        logits, state = None, torch.ones(3, requires_grad=True)
        for _ in range(600):
            state = Same.apply(state)
            logits = state * 2
        show("logits", "state")
        """,
    )
    assert [(nodes[name]["carrier"], nodes[name]["graph_nodes"]) for name in ("state", "logits")] == [
        (1, 600),
        (0, 601),
    ]


@pytest.mark.parametrize("devices", [1, 2])
def test_leak_of_jax_arrays_whose_address_cannot_be_asked_has_its_line_holder_and_rate(project, devices):
    pytest.importorskip("jax")
    project.environment["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    project.environment["MALLOC_MMAP_THRESHOLD_"] = "65536"  # no holes in the heap to add to the rate
    leak = project.only_leak(f"""
        import jax, numpy as np
        from pace import paced
        mesh, kept = jax.sharding.Mesh(np.array(jax.devices()[:{devices}]), ("x",)), []
        for step in paced(400):
            batch = np.full(51_200, step, np.float32)
            kept.append(jax.device_put(batch, jax.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))))
    """)
    assert (leak["kind"], leak["holder"], leak["site"]["line"]) == ("retained", "kept[*]", 6)
    assert leak["bytes_per_step"] == pytest.approx(4 * 51_200, rel=0.15)
