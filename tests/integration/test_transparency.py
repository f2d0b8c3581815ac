"""A program cannot tell that it runs under caulk."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from project import PATIENCE

import caulk

SURROUNDINGS = """
    import os, signal, sys, threading
    print(sys.argv, __name__, sys.path, os.getcwd(), sys.flags, sys.stdin.read())
    print([signal.getsignal(number) for number in range(1, 32)], signal.pthread_sigmask(signal.SIG_BLOCK, []))
    print(len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), sys.gettrace(), sys.getprofile())
    sys.exit(7)
"""
ARGUMENTS = ["--out", "x", "--", "-m", "", "two words", "--help"]
STOPPABLE = """
    import signal, sys, time
    received = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, frame: received.append(number))
    print("ready", flush=True)
    while not received:
        time.sleep(0.01)
    time.sleep(1)
    print(received)
"""


@pytest.fixture(autouse=True)
def in_the_foreground():
    """A shell's background job ignores SIGINT, and its children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("form", [["train.py"], ["-m", "train"], ["-mtrain"]])
def test_surroundings_are_those_of_plain_python(project, form):
    project.write(SURROUNDINGS)
    plain = project.python(*form, *ARGUMENTS, input="typed")
    watched = project.caulk("run", *form, *ARGUMENTS, input="typed")
    assert (watched.stdout, watched.returncode) == (plain.stdout, 7)


def test_any_command_runs_with_its_python_children_probed(project):
    project.write("import caulk; caulk.step(5)")
    done = project.caulk("run", "--", "sh", "-c", f"yes | head -1; '{sys.executable}' train.py; exit 4")
    assert (done.stdout, done.returncode) == ("y\n", 4)
    assert "Broken pipe" not in done.stderr
    assert project.report()["steps"] == 5


def test_traceback_has_no_frame_of_caulk(project):
    project.write("""
        import gymnasium as gym
        class Broken(gym.Env):
            def step(self, action):
                raise KeyError(action)
        Broken().step(1)
    """)
    plain, watched = project.python("train.py"), project.caulk("run", "train.py")
    assert watched.stderr.startswith(plain.stderr) and watched.returncode == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_signal_arrives_exactly_once(project, number, send):
    process = project.start("run", project.write(STOPPABLE))
    assert process.stdout.readline() == "ready\n"
    send(process.pid, number)
    assert process.communicate()[0] == f"[{number.value}]\n"
    assert process.returncode == 0


def test_ignored_signal_is_inherited_and_reaches_a_handler_that_the_program_sets(project):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    process = project.start("run", project.write("    import signal; print(signal.getsignal(2).name)" + STOPPABLE))
    assert (process.stdout.readline(), process.stdout.readline()) == ("SIG_IGN\n", "ready\n")
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=PATIENCE)[0] == "[2]\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_unhandled_signal_ends_caulk_as_it_ends_the_program(project, number):
    process = project.start(
        "run", project.write("import time\nprint('ready', flush=True)\nwhile True: time.sleep(0.05)")
    )
    process.stdout.readline()
    os.killpg(process.pid, number)
    assert f"ended by {number.name}" in process.communicate()[1]
    assert process.returncode == -number
    assert project.report()["ended"] == "signalled"


def test_existing_sitecustomize_still_runs(project):
    project.write("import builtins; builtins.CUSTOMIZED = True", "site/sitecustomize.py")
    project.environment["PYTHONPATH"] = str(project.folder / "site")
    report = project.judge("import caulk, sitecustomize; caulk.step(); print(CUSTOMIZED, sitecustomize.__file__)")
    assert project.done.stdout == f"True {project.folder}/site/sitecustomize.py\n"
    assert report["steps"] == 1


def other_pythons():
    candidates = [*Path.home().glob(".pyenv/versions/*/bin/python"), *Path("/usr/bin").glob("python[23]")]
    return [str(path) for path in candidates]


def test_children_of_other_versions_and_languages_run(project):
    project.write("int main(void) { return 0; }", "empty.c")
    commands = [[python, "-c", "print(sum(len(str(n)) for n in range(99999)))"] for python in other_pythons()]
    commands += [[sys.executable, "-I", "-c", "print(1)"], ["cc", "empty.c"], ["./a.out"], ["sort", "empty.c"]]
    project.write(f"""
        import subprocess
        for command in {commands!r}:
            subprocess.run(command, check=True, stderr=subprocess.STDOUT)
    """)
    plain, watched = project.python("train.py"), project.caulk("run", "train.py")
    assert (watched.stdout, watched.returncode) == (plain.stdout, 0)


def test_fork_while_threads_allocate(project):
    project.judge("""
        import ctypes, os, threading, warnings
        warnings.simplefilter("ignore")
        libc = ctypes.CDLL(None)
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        def churn():
            while True:
                libc.free(libc.malloc(1 << 20))
        for _ in range(3):
            threading.Thread(target=churn, daemon=True).start()
        for _ in range(150):
            if not (pid := os.fork()):
                blocks = [bytes(100_000) for _ in range(50)]
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
        print("survived")
    """)
    assert project.done.stdout == "survived\n"


def test_env_pickled_by_value_loads_without_caulk(project):
    project.judge("""
        import cloudpickle, inspect, gymnasium as gym
        class Mine(gym.Wrapper):
            def step(self, action):
                "Doubles the reward."
                obs, reward, *rest = super().step(action)
                return obs, 2 * reward, *rest
        env = Mine(gym.make("CartPole-v1"))
        env.reset(seed=0)
        open("env.pickle", "wb").write(cloudpickle.dumps((env, env.step)))
        print(inspect.signature(env.step), env.step.__doc__, env.step.__name__, inspect.isfunction(Mine.step))
    """)
    assert project.done.stdout == "(action) Doubles the reward. step True\n"
    loader = "import pickle, sys; sys.modules['caulk'] = None; print(pickle.load(open('env.pickle', 'rb'))[1](0)[1])"
    assert project.python("-c", loader).stdout == "2.0\n"


@pytest.mark.frameworks
def test_seeded_training_is_bit_identical_and_its_model_loads_without_caulk(project):
    project.write("""
        import hashlib, random
        import numpy as np, torch
        from stable_baselines3 import PPO
        model = PPO("MlpPolicy", "CartPole-v1", n_steps=256, seed=0).learn(2048)
        model.save("model")
        print(hashlib.sha256(model.policy.parameters_to_vector().tobytes()).hexdigest())
        print(random.random(), np.random.random(), torch.rand(1).item())
    """)
    plain, watched = project.python("train.py"), project.caulk("run", "train.py")
    assert (watched.stdout, watched.returncode) == (plain.stdout, 0)
    loader = "import sys; sys.modules['caulk'] = None; import stable_baselines3 as s; s.PPO.load('model')"
    assert project.python("-c", loader).returncode == 0


def test_installed_under_a_path_with_spaces(project):
    shutil.copytree(Path(caulk.__file__).parent, project.folder / "my libraries" / "caulk")
    project.environment |= {"PYTHONPATH": str(project.folder / "my libraries"), "TMPDIR": str(project.folder)}
    project.judge("print('my libraries/caulk/native/_preload' in open('/proc/self/maps').read())")
    assert project.done.stdout == "True\n" and "ld.so" not in project.done.stderr


def test_allocator_preloaded_by_the_user_is_still_used(project):
    project.write(
        """
        #include <stddef.h>
        void *__libc_malloc(size_t);
        long marked_calls;
        void *malloc(size_t size) { marked_calls += size == 123457; return __libc_malloc(size); }
        """,
        "allocator.c",
    )
    subprocess.run(["cc", "-shared", "-fPIC", "allocator.c", "-o", "allocator.so"], cwd=project.folder, check=True)
    project.environment["LD_PRELOAD"] = str(project.folder / "allocator.so")
    project.judge(
        "import ctypes; c = ctypes.CDLL(None); c.malloc(123457); print(ctypes.c_long.in_dll(c, 'marked_calls'))"
    )
    assert project.done.stdout == "c_long(1)\n"


def test_program_outlives_its_supervisor(project):
    project.write("""
        import sys
        from pace import paced
        print("ready", flush=True)
        sys.stdin.readline()
        print(sum(paced(100, 0.5)))
    """)
    process = project.start("run", "train.py")
    process.stdout.readline()
    process.kill()
    assert process.communicate("go\n") == ("4950\n", "")


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_cpp_new_is_sampled_and_still_throws_under_an_allocator_that_replaces_it(project):
    allocator = """
        #include <new>
        extern "C" void *__libc_malloc(std::size_t);
        void *operator new(std::size_t size) {
            if (void *block = __libc_malloc(size)) return block;
            throw std::bad_alloc();
        }
    """
    simulator = """
        #include <vector>
        extern "C" bool grow(long size) {
            try { new std::vector<char>(size, 1); } catch (std::bad_alloc &) { return false; }
            return true;
        }
    """
    for name, source in (("mymalloc", allocator), ("simulator", simulator)):
        command = ["c++", "-shared", "-fPIC", project.write(source, f"{name}.cpp"), "-o", f"{name}.so"]
        subprocess.run(command, cwd=project.folder, check=True)
    project.environment["LD_PRELOAD"] = str(project.folder / "mymalloc.so")
    leak = project.only_leak("""
        import ctypes
        from pace import paced
        grow = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_long)(("grow", ctypes.CDLL("./simulator.so")))
        for step in paced():
            grow(20_000)
        print(grow(2**60))
    """)
    assert (leak["kind"], leak["site"]["line"], project.done.stdout) == ("native", 5, "False\n")


def test_opening_is_unchanged(project):
    project.write("""
        import os, socket, tempfile, threading
        os.umask(0)
        for flags in (os.O_CREAT | os.O_WRONLY, os.O_TMPFILE | os.O_WRONLY):
            fd = os.open("made" if flags & os.O_CREAT else ".", flags, 0o641, dir_fd=os.open(".", os.O_RDONLY))
            print(fd, oct(os.fstat(fd).st_mode))
        os.unlink("made")
        try: os.open("missing", os.O_RDONLY)
        except OSError as error: print(error.errno)
        results = []
        threads = [threading.Thread(target=results.append, args=[n]) for n in range(600)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(sorted(results) == list(range(600)), os.pipe(), socket.socketpair()[1].fileno())
    """)
    assert project.caulk("run", "train.py").stdout == project.python("train.py").stdout != ""
