"""Planted growth: its rate, its holder, its line, and whether it has an end."""

import pytest

HEADER = "import collections, ctypes, functools, mmap, threading\nimport numpy as np\nfrom pace import paced\n"
LIBC = "libc = ctypes.CDLL(None); libc.malloc.restype = ctypes.c_void_p\n"


@pytest.mark.parametrize("size, steps", [(1_000, 20_000), (30_000, 3000), (1_000_000, 400)])
@pytest.mark.parametrize(
    "kind, statement",
    [("retained", "kept.append(bytearray(b'x') * {0})"), ("native", "ctypes.memset(libc.malloc({0}), 1, {0})")],
)
def test_rate_is_within_a_tenth(project, size, steps, kind, statement):
    leak = project.only_leak(f"{HEADER}{LIBC}kept = []\nfor step in paced({steps}):\n    {statement.format(size)}")
    assert (leak["kind"], leak["site"]["line"]) == (kind, 7)
    assert leak["bytes_per_step"] == pytest.approx(size, rel=0.1)
    ledger = project.report()["ledger"]
    assert ledger["growth_bytes"] == pytest.approx(0.75 * steps * size, rel=0.25)  # all but the warm-up
    assert abs(ledger["unexplained_bytes"]) < 0.1 * ledger["growth_bytes"]
    assert ledger["parts"][kind] == pytest.approx(ledger["growth_bytes"], rel=0.2)


@pytest.mark.parametrize(
    "make, add",
    [
        ("np.zeros((50_000, 28_000), np.uint8)", "replay[step] = 1"),
        ("collections.deque(maxlen=50_000)", "replay.append(np.ones(28_000, np.uint8))"),
    ],
)
def test_small_leak_is_found_under_a_filling_buffer(project, make, add):
    source = f"{HEADER}replay, log = {make}, []\nfor step in paced(10_000):\n    {add}\n    log.append(f'{{step:140}}')"
    leak, filling = project.judge(source)["findings"]
    assert (leak["kind"], leak["holder"], leak["site"]["line"]) == ("retained", "log[*]", 7)
    assert leak["bytes_per_step"] == pytest.approx(200, rel=0.1)
    assert (filling["kind"], filling["severity"]) == ("filling", "note")
    assert filling["bytes_per_step"] == pytest.approx(28_000, rel=0.1)


@pytest.mark.parametrize(
    "make, add",
    [
        ("buffer = np.zeros((10_000, 10_000), np.uint8)", "buffer[step] = 1"),
        ("buffer = mmap.mmap(-1, 100_000_000)", "buffer.write(b'x' * 10_000)"),
        ("buffer = collections.deque(maxlen=10_000)", "buffer.append(np.ones(1250))"),
        ("buffer = functools.lru_cache(10_000)(lambda key: np.ones(1250))", "buffer(step)"),
        ("buffer = [{} for _ in range(10_000)]", "buffer[step]['obs'] = np.ones(1200)"),
        ("import asyncio; buffer = asyncio.Queue(10_000)", "buffer.put_nowait(np.ones(1250))"),
        ("buffer = [None] * 10_000", "buffer[step] = np.ones(1250)"),
        ("buffer, config = [], {'size': 5_000}", "buffer.append(np.ones(1250)); del buffer[: -2 * config['size']]"),
    ],
)
def test_filling_has_its_plateau(project, make, add):
    report = project.judge(f"{HEADER}{make}\nfor step in paced():\n    {add}")
    [finding] = report["findings"]
    assert (report["verdict"], finding["kind"], finding["severity"]) == ("bounded", "filling", "note")
    assert finding["holder"].startswith("buffer") and report["forecast"]["seconds_left"] is None
    assert report["forecast"]["plateau_bytes"] == pytest.approx(report["peak_bytes"] + 80e6, rel=0.1)


def test_buffer_that_will_not_fit_is_waste(project):
    source = f"{HEADER}buffer = collections.deque(maxlen=10**6)\nfor step in paced(): buffer.append(np.ones(1250))"
    report = project.judge(source, "--limit", "2GB")
    [finding] = report["findings"]
    assert (report["verdict"], finding["severity"]) == ("bounded", "waste") and "capacity" in finding["fix"]
    assert report["forecast"]["steps_left"] == pytest.approx(2e9 / 10_000, rel=0.1)


def test_each_kind_of_root_and_edge_is_named(project):
    project.write("cache = {}", "tools.py")
    report = project.judge("""
        import threading, tools
        from pace import paced
        class Slots:
            __slots__ = ("slot",)
        class Plain:
            shared = []
        def remember(item, seen=[]):
            seen.append(item)
        def logger():
            lines = []
            return lambda item: lines.append(item)
        def sink():
            received = []
            while True:
                received.append((yield))
        def work():
            slots, plain, log, drain = Slots(), Plain(), logger(), sink()
            slots.slot, plain.own = [], {"train": ([], 0)}
            next(drain)
            appends = lambda: [slots.slot.append, plain.own["train"][0].append, Plain.shared.append]
            for step in paced():
                for keep in (*appends(), remember, log, drain.send):
                    keep(b"x" * (2000 + step % 2))
                tools.cache[step] = b"x" * (2000 + step % 2)
        threading.Thread(target=work).start()
    """)
    assert {finding["holder"] for finding in report["findings"]} == {
        "work() local slots.slot[*]",
        'work() local plain.own["train"][0][*]',
        "work() local log closure lines[*]",
        "work() local drain local received[*]",
        "remember default seen[*]",
        "Plain.shared[*]",
        "tools.cache[*]",
    }


def test_buffer_shared_by_views_counts_once(project):
    leak = project.only_leak(f"""{HEADER}kept = []
for step in paced():
    frame = np.ones(5000)
    kept.append((frame[:2500], frame[2500:], frame.reshape(50, 100)))
""")
    assert leak["kind"] == "retained" and leak["bytes_per_step"] == pytest.approx(40_000, rel=0.05)


def test_holder_inside_a_library_is_found_with_the_users_line(project):
    leak = project.only_leak(
        f"{HEADER}import atexit, copyreg\nfor step in paced():\n    copyreg._extension_cache[step] = np.ones(2000)"
    )
    assert (leak["holder"], leak["site"]["line"]) == ("copyreg._extension_cache[*]", 6)


def test_loop_without_steps_is_judged_by_time(project):
    leak = project.only_leak("""
        import time
        def main():
            kept = []
            for _ in range(450):
                kept.append(b"x" * (100_000 + len(kept)))
                time.sleep(0.01)
        main()
    """)
    assert (leak["holder"], leak["bytes_per_step"]) == ("main() local kept[*]", None) and leak["bytes_per_second"] > 0


@pytest.mark.parametrize(
    "statement",
    [
        "kept.append(step / 3)",
        "kept.append(np.ones(5000)); kept[:] = kept if step % 300 else []",
        "kept = np.ones(10_000_000) if step == 1000 else kept",
        "kept = np.ones(10_000_000) if step % 400 == 0 else kept if step % 400 < 40 else []",
        "kept += [np.ones(5000)] if step < 300 else []",
    ],
)
def test_healthy_pattern_is_steady(project, statement):
    assert project.judge(f"{HEADER}kept = []\nfor step in paced():\n    {statement}")["verdict"] == "steady"


def test_holder_that_goes_by_two_names_is_one_finding(project):
    leak = project.only_leak(f"""{HEADER}logs = {{"train": [[]], "eval": [[]]}}
for step in paced():
    current = logs["train" if step % 7 < 4 else "eval"]
    logs["train"][0].append(np.ones(1000))
""")
    assert leak["holder"] in ('logs["train"][*][*]', "current[*][*]")
    assert leak["bytes_per_step"] == pytest.approx(8200, rel=0.1)


def test_buffer_of_episodes_is_bounded_by_its_count_of_steps(project):
    report = project.judge(f"""{HEADER}episodes, held, CAPACITY = collections.deque(), 0, 10_000
for step in paced():
    if step % 20 == 0:
        episodes.append(np.ones((20, 1250)))
        held += 20
    while held > CAPACITY:
        held -= len(episodes.popleft())
""")
    assert report["verdict"] == "bounded"
    assert report["forecast"]["plateau_bytes"] == pytest.approx(report["peak_bytes"] + 80e6, rel=0.1)


def test_buffer_inside_a_c_object_has_its_holder(project):
    leak = project.only_leak(f"{HEADER}import io; log = io.BytesIO()\nfor step in paced(): log.write(b'x' * 20_000)")
    assert (leak["kind"], leak["holder"].removesuffix("<bytes>")) == ("retained", "log")


TORCH = "import torch\nfrom torch import nn\nnet, cell = nn.Linear(4, 64), nn.LSTMCell(4, 64)\nobs = torch.ones(1, 4)\n"


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "start, statement, holder, word, mended",
    [
        ("0", "kept += net(obs).sum()", "kept", ".item()", "kept += net(obs).sum().item()"),
        ("None", "kept = cell(obs, kept)", "kept[", ".detach()", "kept = [x.detach() for x in cell(obs, kept)]"),
        (
            "[0, 0]",
            "kept = [0.9 * old + new for old, new in zip(kept, net.parameters())]",
            "kept[*]",
            "no_grad",
            "with torch.no_grad(): kept = [0.9 * old + new for old, new in zip(kept, net.parameters())]",
        ),
        (
            "collections.deque(maxlen=10**5)",
            "kept.append(net(obs.repeat(99, 1)).tanh().sum())",
            "kept[*]",
            ".item()",
            "kept.append(net(obs.repeat(99, 1)).tanh().sum().item())",
        ),
    ],
)
@pytest.mark.slow_when_live
def test_kept_graph_is_found_and_its_fix_works(project, start, statement, holder, word, mended):
    source = f"{HEADER}{TORCH}kept = {start}\nfor step in paced(5000, 8):\n    "
    leak = project.only_leak(source + statement)
    assert (leak["kind"], leak["site"]["line"]) == ("autograd", 10)
    assert leak["holder"].startswith(holder) and word in leak["fix"]
    assert project.judge(source + mended)["ledger"]["growth_bytes"] < 2e6


@pytest.mark.frameworks
def test_c_memory_of_garbage_is_a_cycle_and_not_native(project):
    leak = project.only_leak(f"""{HEADER}import gc, gymnasium as gym
class Evaluation:
    def __init__(self):
        self.env, self.callback = gym.make("Hopper-v5"), self.__init__
gc.disable()
for step in paced(100, 6):
    Evaluation()
""")
    assert leak["kind"] == "cycle" and "Evaluation.callback" in leak["fix"]


def test_live_memory_that_shrinks_is_not_fragmentation(project):
    source = f"{HEADER}kept = [np.ones(4000) for _ in range(4001)]\nfor step in paced(): kept[2 * step] = None"
    assert project.judge(source)["verdict"] == "steady"


def test_items_of_a_bounded_buffer_that_a_log_keeps_too_are_the_logs(project):
    leak = project.only_leak(f"""{HEADER}buffer, logs = collections.deque(maxlen=50_000), dict(rows=[])
for step in paced(6000):
    obs = np.ones(1250)
    buffer.append(obs)
    logs["rows"].append(dict(obs=obs))
""")
    assert leak["holder"].startswith('logs["rows"]') and leak["site"]["line"] == 6
    assert leak["bytes_per_step"] == pytest.approx(10_300, rel=0.1)


def test_buffer_that_a_leaks_items_refer_to_is_still_filling(project):
    leak, filling = project.judge(f"""{HEADER}kept = []
def main():
    replay = np.zeros((10_000, 30_000), np.uint8)
    for step in paced():
        replay[step] = 1
        kept.append((np.ones(250), replay))
main()
""")["findings"]
    assert (leak["holder"], filling["kind"]) == ("kept[*][0]", "filling")
    assert leak["bytes_per_step"] == pytest.approx(2200, rel=0.1)


def test_text_in_a_string_io_has_its_holder(project):
    leak = project.only_leak(
        f"{HEADER}import io; log = io.StringIO()\nfor step in paced(): log.write(f'{{step:20000}}')"
    )
    assert leak["kind"] == "retained" and leak["holder"].startswith("log") and "file" in leak["fix"]


@pytest.mark.frameworks
def test_simulator_states_in_a_bounded_buffer_are_filling(project):
    report = project.judge(f"""{HEADER}import ale_py, gymnasium as gym
emulator, states = gym.make("ALE/Pong-v5").unwrapped.ale, collections.deque(maxlen=20_000)
for step in paced(4000, 5):
    states.append(emulator.cloneState())
""")
    assert [(finding["kind"], finding["holder"]) for finding in report["findings"]] == [("filling", "states[*]")]


@pytest.mark.frameworks
def test_c_memory_of_a_few_kept_envs_is_theirs(project):
    source = f"{HEADER}import gymnasium as gym; envs = []\nfor step in paced(50, 5): envs.append(gym.make('Hopper-v5'))"
    leak = project.only_leak(source)
    assert (leak["kind"], leak["site"]["line"]) == ("handles", 5) and leak["holder"].startswith("envs[*]")
