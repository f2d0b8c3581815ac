"""Handles, each against its own limit, and busy programs that close theirs."""

import pytest

LOOP = """
    import collections, ctypes, os, resource, socket, subprocess, threading, time
    from concurrent.futures import ThreadPoolExecutor
    from pace import paced
    resource.setrlimit(resource.RLIMIT_NOFILE, (500, 500))
    kept, ring, pool = [], collections.deque(maxlen=100), ThreadPoolExecutor(16)
    for step in paced(400, 7):
        if step % 10 == 0:
            {}
"""


@pytest.mark.parametrize(
    "statement, what, each, holder",
    [
        ("kept.append(socket.socket(socket.AF_UNIX))", "descriptors", 1, "kept[*]"),
        ("os.pipe()", "descriptors", 2, None),
        ("ctypes.CDLL(None).fopen(b'/dev/null', b'r')", "descriptors", 1, None),
        ("threading.Thread(target=time.sleep, args=[99], daemon=True).start()", "threads", 1, None),
        ("kept.append(subprocess.Popen(['cat'], stdin=subprocess.PIPE))", "processes", 1, "kept[*]"),
        ("os.fork() or os._exit(0)", "processes", 1, None),
    ],
    ids=["socket", "bare pipe", "from C", "thread", "subprocess", "zombie"],
)
def test_handle_has_its_line_and_rate(project, statement, what, each, holder):
    finding = project.only_leak(LOOP.format(statement))
    handles = finding["handles"][0]
    assert (finding["kind"], finding["site"]["line"], finding["holder"], handles["what"]) == (
        "handles",
        8,
        holder,
        what,
    )
    assert handles["per_step"] == pytest.approx(each / 10, rel=0.25)
    if what == "descriptors":
        assert handles["limit"] == 500 and "limit on file descriptors (ulimit -n)" in " ".join(
            project.done.stderr.split()
        )


@pytest.mark.parametrize(
    "statement",
    [
        "with open('/dev/null') as file: kept.append(file)",
        pytest.param("pool.submit(time.sleep, 0.5)", marks=pytest.mark.slow_when_live),
        pytest.param("subprocess.run(['true'])", marks=pytest.mark.slow_when_live),
        pytest.param("kept[:] = [*kept[-5:], socket.socket(socket.AF_UNIX)]", marks=pytest.mark.slow_when_live),
        "ring.append(socket.socket(socket.AF_UNIX))",
        "[pool.submit(time.sleep, 0.05) for _ in range(step // 30)]",
    ],
)
def test_handles_that_are_closed_or_bounded_are_steady(project, statement):
    report = project.judge(LOOP.format(statement))
    assert report["verdict"] == "steady" and "handles" not in [finding["kind"] for finding in report["findings"]]


def test_run_that_uses_up_its_descriptors_says_so(project):
    done = project.caulk("run", project.write(LOOP.format("kept += [os.dup(0) for _ in range(14)]")))
    assert project.report()["ran_out_of"] == "descriptors"
    assert "The run ran out of file descriptors" in done.stderr and "(ulimit -n) has been reached" in done.stderr


def test_closed_vector_envs_that_are_kept_are_to_be_dropped(project):
    make = "import gymnasium as gym; kept.append(gym.make_vec('CartPole-v1', 1, 'async', dict(context='fork')))"
    make += "; kept[-1].close()"
    finding = project.only_leak(LOOP.format(make))
    assert (finding["kind"], finding["holder"]) == ("handles", "kept[*]") and "until it is dropped" in finding["fix"]


def test_segments_are_forecast_against_dev_shm(project):
    finding = project.only_leak("""
        import shutil; from multiprocessing.shared_memory import SharedMemory
        from pace import paced
        names = []
        for step in paced(600):
            if step % 10 == 0:
                segment = SharedMemory(create=True, size=100_000)
                segment.buf[:] = b"x" * 100_000
                names.append(segment.name), segment.close()
        for name in names: SharedMemory(name).unlink()
        print(shutil.disk_usage("/dev/shm").total)
    """)
    [handles], shm_size = finding["handles"], int(project.done.stdout)
    assert (finding["site"]["line"], handles["what"], handles["limit"]) == (6, "segments", shm_size)
    assert finding["bytes_per_step"] == pytest.approx(10_000, rel=0.15)
