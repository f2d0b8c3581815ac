"""A user's folder, in which tests write scripts and run caulk."""

import json
import os
import subprocess
import sys
import textwrap
import time

from platforms import HERE

CAULK = [sys.executable, "-m", "caulk"]
PATIENCE = 300  # seconds: only so that a hang ends

# A loop that lasts long enough to judge on a machine of any speed.
PACED = """
import time
import caulk

def paced(steps=2000, seconds=3.5):
    began = time.monotonic()
    for step in range(steps):
        caulk.step()
        yield step
        time.sleep(max(0, began + seconds * step / steps - time.monotonic()))
"""


class Project:
    """A user's folder."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {**os.environ, "OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
        self.started = []
        self.platform = HERE
        self.write(PACED, "pace.py")

    def write(self, source, name="train.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return name

    def execute(self, *command, **options):
        defaults = {"cwd": self.folder, "env": self.environment, "capture_output": True, "text": True}
        return subprocess.run(command, timeout=PATIENCE, **defaults | options)

    def python(self, *arguments, **options):
        return self.execute(*self.platform.python, *arguments, **options)

    def caulk(self, *arguments, **options):
        return self.python("-m", "caulk", *arguments, **options)

    def start(self, *arguments):
        """In a process group of its own, as a shell would."""
        return self.start_command(*CAULK, *arguments)

    def start_command(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(
            subprocess.Popen(command, cwd=self.folder, env=self.environment, start_new_session=True, **pipes)
        )
        return self.started[-1]

    def start_plainly(self, source, python=(sys.executable,)):
        """Starts a script without caulk, and waits for its first line."""
        process = self.start_command(*python, self.write(source))
        assert process.stdout.readline(), process.stderr.read()
        return process

    def attach(self, source, stay):
        """The report of an attach to a script that never ends."""
        self.done = self._attach(source, "--for", stay)
        assert self.done.returncode == 0, self.done.stderr
        return self.report()

    def _attach(self, source, *options):
        try:
            return Project.caulk(self, "attach", str(self.start_plainly(source).pid), *options)
        finally:
            self.started[-1].kill()

    def report(self, *arguments):
        done = self.caulk("report", *arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def wait_for(self, condition, *run):
        deadline = time.monotonic() + PATIENCE
        while not condition(report := self.report(*run)):
            assert time.monotonic() < deadline, report
            time.sleep(0.3)
        return report

    def judge(self, source, *options):
        self.done = self.caulk("run", *options, self.write(source))
        assert self.done.returncode == 0, self.done.stderr
        return self.report()

    def only_leak(self, source, *options):
        report = self.judge(source, *options)
        leaks = [finding for finding in report["findings"] if finding["severity"] == "leak"]
        assert report["verdict"] == "growing" and len(leaks) == 1, self.done.stderr
        return leaks[0]

    def close(self):
        """Ends what `start` left running."""
        for process in self.started:
            if process.poll() is None:
                os.killpg(process.pid, 9)
            process.communicate()
