"""The normalizer and the logger, under a signal handler that saves, logs or raises at any point of a call."""

import csv
import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
from interrupts import OURS, interrupted_everywhere, with_handler
from paths import SUPPORT

from caulk.rl import Logger, ObservationNormalizer
from caulk.rl._training import normalizer as normalizer_module

ROWS = np.arange(24.0).reshape(12, 2) ** 2
WITH_GYMNASIUM = (*OURS, normalizer_module.RunningMeanStd.update.__code__.co_filename)


def used_normalizer():
    normalizer = ObservationNormalizer((2,))
    normalizer.update(ROWS[:3])
    normalizer(ROWS)
    return normalizer


def update(normalizer):
    normalizer.update(ROWS[3:])
    return normalizer


def figures(normalizer):
    return normalizer.count, *normalizer.mean, *normalizer.var, *normalizer(ROWS[5])


def test_a_normalizer_is_as_before_or_after_an_update(tmp_path, monkeypatch):
    monkeypatch.setattr(normalizer_module, "_CHUNK_BYTES", 64)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    normalizer, seen = used_normalizer(), set()
    expected = {figures(used_normalizer()), figures(update(used_normalizer()))}

    def save(place):
        normalizer.save(tmp_path / "saved")
        seen.add(figures(ObservationNormalizer.load(tmp_path / "saved")))
        seen.update([figures(normalizer), figures(pickle.loads(pickle.dumps(normalizer)))])

    with_handler(lambda: update(normalizer), save, WITH_GYMNASIUM)
    assert seen == expected
    assert set(map(figures, interrupted_everywhere(used_normalizer, update, WITH_GYMNASIUM))) == expected


def test_a_normalizer_that_is_updated_while_it_is_saved_or_called_gives_one_moment(tmp_path):
    normalizer, had = used_normalizer(), set()

    def change(place):
        had.add(figures(pickle.loads(pickle.dumps(normalizer))))
        normalizer.update(ROWS[place % 12])

    with_handler(lambda: (normalizer.save(tmp_path / "saved"), normalizer(ROWS)), change, every="line")
    assert figures(ObservationNormalizer.load(tmp_path / "saved")) in had
    assert figures(normalizer) == figures(pickle.loads(pickle.dumps(normalizer)))


def used_logger(folder=None, **options):
    logger = Logger(folder, console=False, **options)
    logger.log(old=1)
    logger.write(0)
    return logger


def test_a_logger_has_all_of_a_call_or_none():
    def log(logger):
        logger.log(old=3, new=5)

    def means(logger):
        return logger.mean("old"), *logger.write(1).items()

    logger, pickles, expected = used_logger(), set(), {(1,), (2, ("old", 2), ("new", 5))}
    with_handler(lambda: log(logger), lambda place: pickles.add(pickle.dumps(logger)))
    assert {means(pickle.loads(saved)) for saved in pickles} == expected
    assert set(map(means, interrupted_everywhere(used_logger, log))) == expected


def rows(folder):
    with open(Path(folder, "progress.csv"), newline="") as file:
        return [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(file)]


@pytest.mark.parametrize("name", ["old", "new"])
def test_an_exception_in_write_neither_loses_nor_repeats_a_value(name, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    folders = []

    def make():
        folders.append(tmp_path / str(len(folders)))
        (logger := used_logger(folders[-1])).log({name: 1})
        return logger

    for logger in interrupted_everywhere(make, lambda logger: logger.write(1), every="line"):
        logger.write(2)
        assert rows(folders[-1])[1:] in ([{"step": 2, name: 1}], [{"step": 1, name: 1}, {"step": 2}])


@pytest.mark.parametrize("name", ["old", "new"])
def test_a_handler_can_write_a_row_inside_write(name, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    for target in itertools.count():
        logger, written = used_logger(folder := tmp_path / str(target)), []

        def handler(place, logger=logger, target=target, written=written):
            if place == target:
                written.append(logger.write(2, {"last": 7}))

        with_handler(lambda logger=logger: logger.write(1, {name: 5}), handler, every="line")
        if not written:
            break
        expected = [{"step": 0, "old": 1}, {"step": 1, name: 5}, {"step": 2, "last": 7}]
        assert sorted(rows(folder), key=lambda row: row["step"]) == expected
        assert [file.name for file in folder.iterdir()] == ["progress.csv"]


def test_a_handler_can_write_to_tensorboard_inside_write(project):
    pytest.importorskip("tensorboard")
    script = f"""
        import faulthandler
        import sys
        sys.path.append({str(SUPPORT)!r})
        import tensorboard.summary.writer as writers
        from interrupts import OURS, with_handler
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from caulk.rl import Logger

        faulthandler.dump_traceback_later(60, exit=True)
        logger, steps = Logger("out", console=False, tensorboard=True), [0]

        def handler(place):
            steps.append(place + 1)
            logger.write(steps[-1], dict(loss=1))

        with_handler(lambda: logger.write(0, dict(loss=1)), handler, (*OURS, *writers.__path__), "line")
        events = EventAccumulator("out", dict(tensors=0)).Reload().Tensors("loss")
        assert sorted(event.step for event in events) == steps
    """
    done = project.python(project.write(script))
    assert done.returncode == 0, done.stderr
