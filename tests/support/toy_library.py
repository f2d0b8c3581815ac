"""An installed package with one of each bug that a library can have."""

import subprocess

FILES = {
    "toy_sim-1.2.dist-info/top_level.txt": "toysim\n",
    "toy_sim-1.2.dist-info/METADATA": "Metadata-Version: 2.1\nName: toy-sim\nVersion: 1.2\n",
    "toysim/__init__.py": """
        import os
        import tempfile

        import numpy as np

        _scenes = []


        class Sim:
            def __init__(self):
                self._handlers, self.crops = [], []

            def reset(self):
                self._handlers.append(np.ones(2500))

            def load(self):
                _scenes.append(np.ones(2500))

            def look(self):
                self.crops.append(np.ones(2500)[:4])


        class Wrapper:
            def __init__(self, env):
                self.env = env

            def reset(self):
                self.env.reset()


        class Limit(Wrapper):
            pass


        class Check(Wrapper):
            pass


        class Log:
            def __init__(self):
                self._rows = []

            def add(self, row):
                self._rows.append(row)

            def clear(self):
                self._rows = []


        class Maze:
            def __init__(self):
                self.file = tempfile.mkstemp(suffix=".xml", dir=".")[1]

            def close(self):
                os.remove(self.file)


        class Batch:
            def __init__(self):
                self.screens = np.ones(50_000)

            def mean(self):
                return self._reduce(1)

            def _reduce(self, depth):
                def along(depth):
                    return along(depth - 1) if depth else self.screens[0]

                return along(depth)
    """,
    "toysim/video.py": """
        import numpy as np


        class Clip:
            def __init__(self):
                self.frames = np.ones(50_000)

                def frame_at(index):
                    return self.frames[index]

                self.frame_at = frame_at
    """,
    "toysim/physics.py": """
        import ctypes
        import os

        _engine = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libengine.so"))


        def add_body():
            _engine.engine_add_body()
    """,
    "toysim/learning.py": """
        import torch


        class Critic:
            def __init__(self):
                self.net, self._values = torch.nn.Sequential(torch.nn.Linear(4, 4000), torch.nn.Tanh()), []

            def score(self):
                self._values.append(self.net(torch.ones(4)).sum())
    """,
    "toysim/planning.py": """
        import jax
        import numpy as np


        def plan(start):
            return jax.lax.scan(lambda state, x: (state + start * x, x), 0.0, np.ones(8, np.float32))[0]
    """,
    "toysim/train.py": """
        import time

        import caulk
        import numpy as np


        def main():
            frames = []
            for _ in range(2000):
                caulk.step()
                frames.append(np.ones(2500))
                time.sleep(0.0017)
    """,
}
ENGINE = """
#include <stdlib.h>
#include <string.h>
void *volatile newest;
void engine_add_body(void) { newest = memset(malloc(20000), 1, 20000); }
"""


def install(project):
    """Puts the package where the project's programs find it."""
    for name, source in FILES.items():
        project.write(source, f"site-packages/{name}")
    project.environment["PYTHONPATH"] = str(project.folder / "site-packages")


def build_engine(project):
    engine = project.folder / "site-packages/toysim/libengine.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-o", engine, "-"], input=ENGINE, text=True, check=True)


def line_of(file, text):
    """The number of the line that has this text."""
    [number] = [number for number, line in enumerate(FILES[file].lstrip("\n").split("\n"), 1) if text in line]
    return number
