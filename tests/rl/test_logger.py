import csv
import weakref

import numpy as np
import pytest

import caulk
from caulk.rl import Logger


def rows(folder):
    with open(folder / "progress.csv", newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_windows_are_bounded_and_hold_plain_numbers():
    logger, array = Logger(window=3, console=False), np.array([1.0, 3.0])
    alive = weakref.ref(array)
    for value in (100, True, np.float32(3), array, []):
        logger.log(loss=value)
    del array
    assert alive() is None and logger.mean("loss") == 2 and logger.write(5) == {"loss": 2}
    assert logger.write(6, {"eval": [1, 2]}) == {"eval": 1.5}


def test_csv_gains_columns_and_is_continued_after_a_cut_row(tmp_path):
    with Logger(tmp_path, console=False) as logger:
        logger.write(1, {"a": 1})
        logger.write(2, {"b": 2})
    with open(tmp_path / "progress.csv", "a") as file:
        file.write("3,7")
    with Logger(tmp_path, console=False, extra=caulk.metrics) as logger:
        logger.write(4, {"a": 4})
    *old, (*last, memory) = rows(tmp_path)
    assert old == [["step", "a", "b", "memory/host_mb"], ["1", "1.0", "", ""], ["2", "", "2.0", ""], ["3", "7", "", ""]]
    assert last == ["4", "4.0", ""] and 10 < float(memory) < 10_000


def test_values_find_their_columns_in_a_file_that_is_shared_edited_or_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    training, evaluation = Logger("~", console=False), Logger(tmp_path, console=False)
    for logger, name in ((training, "loss"), (evaluation, "return"), (training, "loss")):
        logger.write(1, {name: len(name)})
    assert rows(tmp_path) == [["step", "loss", "return"], ["1", "4.0", ""], ["1", "", "6.0"], ["1", "4.0", ""]]
    (tmp_path / "progress.csv").write_bytes(b"\xef\xbb\xbfreturn, step\n6,caf\xe9")
    training.write(2, {"loss": 1, "return": 2})
    assert (tmp_path / "progress.csv").read_bytes() == b"return,step,loss\r\n6,caf\xe9,\r\n2.0,2,1.0\r\n"
    (tmp_path / "progress.csv").unlink()
    training.write(3)
    assert rows(tmp_path) == [["step"], ["3"]]


def test_names_stay_text(tmp_path):
    lines = []
    for step in (1, 2):
        Logger(tmp_path, console=lines.append).write(step, {"=1+1": 1, 'a,"b"\n\x1b[31m': -2})
    assert rows(tmp_path) == [["step", "'=1+1", 'a,"b"\n\x1b[31m'], ["1", "1.0", "-2.0"], ["2", "1.0", "-2.0"]]
    assert lines[0] == 'step 1  =1+1 1  a,"b"\\n\\x1b[31m -2'


def test_bad_input_loses_nothing(tmp_path):
    logger = Logger(console=False)
    with pytest.raises(TypeError, match="'name' is str"):
        logger.log(loss=1, name="dqn")
    with pytest.raises(ValueError, match="leave the step"):
        logger.log({f"return_{episode}": 1 for episode in range(5000)})
    assert logger.write(0) == {}
    with pytest.raises(TypeError, match="do not call it"):
        Logger(extra=caulk.metrics())
    (tmp_path / "progress.csv").write_text("name,age\nAda,36\n")
    with pytest.raises(ValueError, match="another folder"):
        Logger(tmp_path)
    assert rows(tmp_path) == [["name", "age"], ["Ada", "36"]]


@pytest.mark.frameworks
def test_tensors_lose_their_graphs_and_tensorboard_reads_the_means(project):
    project.write("""
        import jax, torch, weakref
        from caulk.rl import Logger
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from tensorboard.util.tensor_util import make_ndarray
        loss = torch.ones(4, requires_grad=True) * 3
        alive = weakref.ref(loss)
        with Logger("log", tensorboard=True, extra=lambda: {"more": torch.tensor(5)}) as logger:
            logger.log(loss=loss, q=jax.numpy.ones(2, jax.numpy.bfloat16), returns=[loss.sum(), 0])
            del loss
            logger.write(7)
        events = EventAccumulator("log").Reload()
        print(alive(), [(event.step, float(make_ndarray(event.tensor_proto))) for event in events.Tensors("loss")])
    """)
    done = project.python("train.py")
    assert done.stdout == "step 7  loss 3  q 1  returns 6  more 5\nNone [(7, 3.0)]\n", done.stderr
