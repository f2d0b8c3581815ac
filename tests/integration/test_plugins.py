"""Another package adds a library through an entry point, and does no harm if it is broken."""

import re

import pytest
from paths import ROOT

import caulk

MANUAL = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
PLUGIN = re.search(r"```python\n(# arcade_caulk.py.*?)```", MANUAL, re.DOTALL)[1]
ARCADE = """
    import collections
    Frame = collections.namedtuple("Frame", "is_last")
    class Game:
        time = 0
        def play(self):
            self.time += 1
            return Frame(self.time % 5 == 0)
"""
PLAY = """
    from arcade.core import Game
    class Twice(Game):
        def play(self): return super().play() and super().play()
    game = Twice()
    for _ in range(50): game.play()
    print("played")
"""


def install(project, plugin, name="arcade_caulk", module="arcade.core"):
    project.write("", "site-packages/arcade/__init__.py")
    project.write(ARCADE, "site-packages/arcade/core.py")
    project.write(plugin, f"site-packages/{name}.py")
    entry_points = f"[caulk.libraries]\n{module} = {name}:attach\nnonsense\n\n[other]\narcade = no:no\n"
    project.write(entry_points, f"site-packages/{name}-1.0.dist-info/entry_points.txt")
    project.environment["PYTHONPATH"] = str(project.folder / "site-packages")


def test_the_manuals_plugin_counts_steps(project):
    install(project, PLUGIN)
    report = project.judge(PLAY)
    assert (report["steps"], report["episodes"], report["blind_spots"]) == (50, 10, [])


def test_a_plugin_counts_under_monitor(project):
    install(project, PLUGIN)
    source = """
        import caulk, arcade.core
        with caulk.monitor(quiet=True) as block:
            for _ in range(50): arcade.core.Game().play()
        print(block.verdict.steps)
    """
    assert project.python(project.write(source)).stdout == "50\n"


def test_a_plugin_is_not_loaded_until_its_library_is(project):
    install(project, PLUGIN)
    project.judge("import sys; assert not {'arcade_caulk', 'importlib.metadata'} & set(sys.modules)")


def test_a_plugin_leaves_caulks_own_hook_on_the_same_module(project):
    install(project, "def attach(core): print(core.__name__)", module="gymnasium.core")
    report = project.judge("import gymnasium; env = gymnasium.make('CartPole-v1'); env.reset(); env.step(0)")
    assert (report["steps"], project.done.stdout) == (1, "gymnasium.core\n")


def test_broken_plugins_harm_neither_the_program_nor_a_sound_one(project):
    broken = ["def attach(", "import sys; sys.exit()", "", "def attach(core): raise ValueError"]
    broken.append("import caulk\ndef attach(core): caulk.count_steps(object, print)")
    for number, source in enumerate(broken):
        install(project, source, f"a{number}")
    install(project, PLUGIN)
    report = project.judge(PLAY)
    assert (report["steps"], project.done.stdout) == (50, "played\n")
    assert [spot.split()[2] for spot in report["blind_spots"]] == [f"a{number}:attach" for number in range(5)]


def test_a_broken_reader_costs_only_its_count(project):
    report = project.judge("""
        import sys, caulk
        class Game:
            def step(self, answer): return answer
        def unfinished(): raise NotImplementedError
        caulk.count_steps(Game, lambda game, answer: answer())
        for answer in None, 1, (1,), (1.5, 0), (-1, 0), (2**70, 0), ("1", 0), (3, True):
            Game().step(lambda: answer)
        for answer in unfinished, lambda: sys.exit(1), lambda: 1 / 0, lambda: next(iter([])):
            Game().step(answer)
    """)
    (spot,) = report["blind_spots"]
    assert (report["steps"], report["episodes"]) == (3, 1) and "Game's steps failed" in spot


def test_a_signal_handlers_error_passes_through_a_reader(project):
    project.judge("""
        import signal, caulk
        class Game:
            def step(self): pass
        def on_alarm(number, frame): raise TimeoutError("the program's own")
        signal.signal(signal.SIGALRM, on_alarm)
        caulk.count_steps(Game, lambda *_: signal.raise_signal(signal.SIGALRM))
        try:
            Game().step()
        except TimeoutError:
            print("passed")
    """)
    assert project.done.stdout == "passed\n"


def test_without_a_probe_it_only_checks_its_arguments():
    class Game:
        pass

    caulk.count_steps(Game, print)
    assert "__init_subclass__" not in vars(Game)
    with pytest.raises(TypeError, match="tuple of names"):
        caulk.count_steps(Game, print, methods="play")
