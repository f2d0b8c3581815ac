"""What caulk makes is the user's alone, and holds none of their secrets."""

import os
import sqlite3
import stat
import sys
import zlib

import psutil
import pytest
from test_bisect import wheel

SECRET = "hunter2secret"


@pytest.fixture(autouse=True)
def generous_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}


def everything_in(project):
    """The record's bytes, deleted rows included, and its censuses unpacked."""
    file = next(project.folder.glob(".caulk/*/*.sqlite"))
    db = sqlite3.connect(file)
    censuses = [zlib.decompress(packed) for (packed,) in db.execute("SELECT zlib_json FROM censuses")]
    db.close()
    return b"".join([file.read_bytes(), *censuses]).decode("latin-1")


def test_record_its_journal_and_its_folder_are_private_and_no_port_is_open(project):
    project.write("""
        import caulk, glob, os, time
        while True:
            caulk.step()
            try:
                print(oct(os.stat(*glob.glob(".caulk/*/*-journal")).st_mode), flush=True)
                break
            except (TypeError, FileNotFoundError):
                time.sleep(0.001)
        input()
    """)
    process = project.start("run", "train.py")
    assert process.stdout.readline() == "0o100600\n"
    supervisor = psutil.Process(process.pid)
    sockets = [found for member in (supervisor, *supervisor.children()) for found in connections_of(member)]
    assert {found.family.name for found in sockets} == {"AF_UNIX"}
    process.communicate("\n")
    assert modes(next(project.folder.glob(".caulk/*/*.sqlite")).parent) == {0o700, 0o600}


def connections_of(process):
    return (getattr(process, "net_connections", None) or process.connections)("all")


def test_folder_of_the_users_own_keeps_its_mode_and_a_new_one_is_private(project):
    (project.folder / "mine").mkdir(0o755)
    for out in ("mine", "new/run"):
        assert project.caulk("run", "--out", out, "--", "true").returncode == 0
    assert (modes(project.folder / "mine"), modes(project.folder / "new/run")) == ({0o755, 0o600}, {0o700, 0o600})


@pytest.mark.slow
def test_logs_of_bisect_are_in_a_private_folder(project):
    for version in ("1.0", "1.1"):
        wheel(project.folder / "index", "envlib", version, "raise ImportError('broken')")
    project.environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(project.folder / "index")}
    project.caulk("bisect", "envlib", "1.0", "1.1", "--", sys.executable, project.write("import envlib"))
    [folder] = project.folder.glob(".caulk/bisect-*")
    assert list(folder.glob("*/output.log")) and stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_supervisor_hears_no_other_user(project):
    report = project.judge("""
        import os, socket, time
        def tell(text):
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
                connection.connect("\\0" + os.environ["CAULK_SUPERVISOR"])
                try:
                    connection.send(b"problem " + text)
                except OSError:
                    pass
        os.seteuid(65534)
        tell(b"From a stranger.")
        os.seteuid(0)
        tell(b"From the owner.")
    """)
    assert [spot for spot in report["blind_spots"] if spot.startswith("From")] == ["From the owner."]


def test_secret_in_errors_names_and_arguments_reaches_no_record(project):
    project.environment |= {"API_TOKEN": SECRET, "XLA_FLAGS": f"--dump={SECRET}", "PYTORCH_TOKEN": SECRET}
    project.write("import os\ndef __getattr__(name):\n    raise KeyError(os.environ['API_TOKEN'])", "gym/core.py")
    project.write("""
        import argparse, multiprocessing, os, subprocess, sys, threading, time
        from pace import paced
        secret = sys.argv[1]
        options, environment = argparse.Namespace(token=secret * 999), dict(os.environ)
        os.environ["PYTORCH_KEY"] = secret
        import gym.core
        threading.Thread(target=time.sleep, args=[1], name=secret).start()
        multiprocessing.get_context("fork").Process(target=time.sleep, args=[1], name=secret).start()
        children = [
            subprocess.Popen([sys.executable, "-c", f"import time; key = '{secret}' * 10**6; time.sleep(1)"]),
            subprocess.Popen(f"sleep 1; : {secret}", shell=True),
        ]
        kept = [open(secret + ".log", "w")]
        for step in paced(100, 1):
            kept.append(open(secret + ".log"))
        raise MemoryError(secret)
    """)
    project.write("", "gym/__init__.py")
    project.caulk("run", "train.py", SECRET)
    everything = everything_in(project)
    assert "kept.append" in everything and "gym.core is not fully understood (KeyError" in everything
    assert SECRET not in everything


def test_process_title_brings_no_argument_into_the_record(project):
    project.write("""
        import os, shutil, sys
        title = f"train --key={sys.argv[1]}"  # as setproctitle leaves it: the first word, and the kernel's name
        os.symlink(shutil.which("sh"), title[:15])
        os.execv(title[:15], [title, "-c", "sleep 1.5; :"])
    """)
    assert project.caulk("run", "train.py", SECRET).returncode == 0
    assert '"name":"train"' in everything_in(project) and "--key" not in everything_in(project)
