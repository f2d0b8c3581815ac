"""The probe loads nothing, keeps nothing, and runs none of the program's code."""

import pytest

import caulk
from caulk.record import store


def censuses_taken(project):
    return sum(map(len, store.read(next(project.folder.glob(".caulk/*/*.sqlite"))).censuses.values()))


@pytest.mark.parametrize("options", [[], ["--fix"]])
def test_probe_loads_only_the_standard_library(project, options):
    project.write(
        "import caulk, sys; caulk.step()\n"
        "print(*{name.partition('.')[0] for name in sys.modules} - sys.stdlib_module_names)"
    )
    plain, watched = project.python("train.py"), project.caulk("run", *options, "train.py")
    assert set(watched.stdout.split()) - set(plain.stdout.split()) <= {"caulk", "sitecustomize"}


def test_api_is_inert_outside_a_run(project):
    source = "import sys, caulk; caulk.step(3); print(caulk.near_limit(), [m for m in sys.modules if 'caulk.' in m])"
    assert project.python("-c", source).stdout == "False []\n"


def test_training_parts_need_no_import_of_their_own(project):
    assert project.python("-c", "import caulk; print(len(caulk.rl.ReplayBuffer(10)))").stdout == "0\n"


@pytest.mark.parametrize("count, error", [(-1, ValueError), (1.5, TypeError), ("3", TypeError)])
def test_step_refuses_what_is_no_count(count, error):
    with pytest.raises(error, match="caulk.step"):
        caulk.step(count)


def test_census_runs_no_user_code_keeps_no_object_and_collects_nothing(project):
    project.judge("""
        import gc, weakref
        import numpy as np
        from pace import paced
        calls = []
        class Nosy(list):
            def __getattribute__(self, name): calls.append(name)
            def __len__(self): calls.append("len")
            def __iter__(self): calls.append("iter")
            def __sizeof__(self): calls.append("sizeof")
            def __repr__(self): calls.append("repr")
        def main():
            gc.disable()
            nosy, loop = Nosy([1]), lambda: 0
            loop.loop, garbage = loop, weakref.ref(loop)
            del loop
            array, steps = np.zeros(10), paced(300, 1.5)
            for step in range(300):
                local = np.zeros(3)
                alive = weakref.ref(local)
                next(steps)
                del local
                assert alive() is None
                array.resize(step + 11)
            print(calls, garbage() is not None, gc.isenabled())
        main()
    """)
    assert project.done.stdout == "[] True False\n"
    assert censuses_taken(project) > 3


def test_census_survives_a_hostile_heap(project):
    project.environment["PYTHONMALLOC"] = "debug"
    project.judge("""
        import array, asyncio, collections, ctypes, functools, mmap, sys, threading, tracemalloc, types
        import numpy as np
        from pace import paced
        class Slotted:
            __slots__ = ("set", "unset")
        async def waiting(data):
            await asyncio.sleep(0)
        def generator():
            inner = [1]
            yield lambda: inner
        def churn():
            while True:
                try:
                    next(iter([generator(), {}[1]]))
                except KeyError as error:
                    kept = error
        deep = None
        for _ in range(100_000):
            deep = [deep]
        closed = mmap.mmap(-1, 1 << 20)
        closed.close()
        slotted, started, finished = Slotted(), generator(), generator()
        next(started), list(finished)
        odd = [
            closed, slotted, waiting(bytearray(9)), array.array("d", range(99)), memoryview(b"abc"), 10**400,
            np.empty((0, 3)), np.broadcast_to(np.ones(1), (10**6, 10**6)), np.array([None, [], "x"], dtype=object),
            np.zeros(3, dtype=[("a", "O"), ("b", "f4")]), np.frombuffer(bytes(800)), np.ma.zeros(3), np.array(["text"]),
            functools.lru_cache(None)(len), collections.OrderedDict(a=1), collections.deque(), ctypes.c_int(1),
            types.SimpleNamespace(**{'we"ird\\n\\U0001f600\\udc80': bytes(9000)}), {(1, 2): {3}}, sys._getframe(),
        ]
        sys.modules["not_a_module"] = 3
        sys.setswitchinterval(1e-4)
        threading.Thread(target=churn, daemon=True).start()
        for step in paced(200, 2):
            if step in (50, 100):
                tracemalloc.stop() if tracemalloc.is_tracing() else tracemalloc.start()
            threading.Thread(target=list, args=[generator()]).start()
    """)
    assert censuses_taken(project) > 3
    assert project.report()["blind_spots"] == []


@pytest.mark.frameworks
def test_census_is_invisible_to_torch_and_starts_no_jax_backend(project):
    project.judge("""
        import sys, warnings
        import jax, torch
        from pace import paced
        calls = []
        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                calls.append(function)
                return super().__torch_function__(function, types, args, kwargs)
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return 2 * x
        weight = torch.ones(9, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: [x], lambda packed: calls.append("unpack")):
            hooked = (weight * weight).sum()
        odd = [
            torch.ones(9).as_subclass(Watched), torch.eye(3).to_sparse(), torch.empty(10**12, device="meta"),
            torch.nn.LazyLinear(3), torch.empty(0), Double.apply(weight).exp(), torch.ones(9).share_memory_(),
        ]
        calls.clear()
        warnings.simplefilter("error")
        # Freeing a chain this long overflows the stack if each of its nodes has been given a Python object.
        chain = weight.sum()
        for step in paced(1500, 2):
            for _ in range(100):
                chain = chain + 1
        del chain
        print(calls, sys.modules["jax._src.xla_bridge"]._backends)
    """)
    assert project.done.stdout == "[] {}\n"
    assert censuses_taken(project) > 3


def test_record_holds_no_data_of_the_programs(project):
    project.environment["API_TOKEN"] = "from-the-environment"
    project.write("""
        from pace import paced
        pin, kept = 987654320 + 1, []
        table = {"someone" + "@example.com": bytes(50_000)}
        for step in paced(300, 1.5):
            kept.append(("a-long-literal-that-may-be-a-key", b"%d-contents" % step * 999))
    """)
    project.caulk("run", "train.py", "--password=from-an-argument")
    everything = repr(store.read(next(project.folder.glob(".caulk/*/*.sqlite"))))
    assert "kept.append" in everything
    for secret in ("from-the-environment", "from-an-argument", "someone@", "a-long-literal", "1-contents", "987654321"):
        assert secret not in everything


@pytest.mark.frameworks
def test_census_leaves_no_storage_object_on_tensors_that_are_all_one_size(project):
    leak = project.only_leak("""
        import gc, torch
        from pace import paced
        kept = []
        for step in paced(2000, 3):
            kept += [torch.zeros(4) for _ in range(10)]
        print(sum(type(found) is torch.UntypedStorage for found in gc.get_objects()))
    """)
    assert int(project.done.stdout) <= 2 and leak["holder"] == "kept[*]"


@pytest.mark.frameworks
@pytest.mark.slow
def test_compiled_optimizer_step_breaks_no_graph_on_the_update_hook(project):
    project.write("""
        import torch
        from torch._dynamo.utils import counters
        weight = torch.ones(3, requires_grad=True)
        optimizer = torch.optim.Adam([weight])
        weight.sum().backward()
        torch.compile(lambda: optimizer.step(), backend="eager")()
        print(sum(counters["graph_break"].values()), counters["stats"]["unique_graphs"])
    """)
    plain, watched = project.python("train.py"), project.caulk("run", "train.py")
    assert (watched.stdout, watched.returncode) == (plain.stdout, 0) and "UserWarning" not in watched.stderr


def test_census_leaves_the_allocators_mmap_threshold_alone(project):
    """Once it has risen, large blocks come from the heap, where calloc writes to pages that it would not have."""
    project.write("""
        import ctypes, caulk
        from pace import paced
        kept = [bytes(600_000) for _ in range(12_000)]  # untouched, and most are samples for a census to sort
        list(paced(50, 1))
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_size_t
        print({libc.malloc(200_000) % 4096 for _ in range(50)})
    """)
    assert project.caulk("run", "train.py").stdout == "{16}\n"
