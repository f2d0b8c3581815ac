"""A patch leaves a file's bytes as they were, but for its edits."""

import ast
import os
import subprocess

import pytest

from caulk.errors import UsageError
from caulk.patch.diff import unified
from caulk.patch.files import SourceFile
from caulk.patch.patch import Change
from caulk.workflows.patch.apply import apply

BEFORE = "# coding: {}\nfor x in xs:\n\tkept['é'] = x[0]  # é\x0c\n\tsave(x)\n"
AFTER = "# coding: {}\nfor x in xs:\n\tkept['é'] = x[0].copy()  # é\x0c\n\tsave(x)\n\tclose()\n"


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "-p1", "--binary"]])
@pytest.mark.parametrize(
    ("name", "encoding", "newline", "ends_its_line"),
    [
        ("train.py", "utf-8", "\n", True),
        ("my train.py", "utf-8-sig", "\r\n", True),
        ("entraîné.py", "latin-1", "\r\n", False),
        ('a"\n+++ b.py', "utf-8", "\n", False),
        ("train.py", "utf-8", "\r", True),
    ],
)
def test_encoding_line_ends_and_name_survive_the_diff(tmp_path, tool, name, encoding, newline, ends_its_line):
    texts = (
        text.format(encoding.removesuffix("-sig")).rstrip("" if ends_its_line else "\n") for text in (BEFORE, AFTER)
    )
    before, after = (text.replace("\n", newline).encode(encoding) for text in texts)
    (tmp_path / name).write_bytes(before)
    file = SourceFile(tmp_path / name)
    store, save = ast.parse(file.text).body[0].body
    assert file.edited([*file.call_method(store.value, "copy"), *file.insert_after(save, "close()")]) == after
    subprocess.run(tool, input=unified(name, before, after), cwd=tmp_path, check=True)
    assert (tmp_path / name).read_bytes() == after


@pytest.fixture
def changes(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(b"old")
    return [Change(tmp_path / name, b"old", b"new") for name in "ab"]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_no_file_is_written_if_one_has_changed(tmp_path, changes):
    (tmp_path / "b").write_bytes(b"edited")
    with pytest.raises(UsageError, match="no file was written"):
        apply(changes)
    assert contents(tmp_path) == {"a": b"old", "b": b"edited"}


def test_the_first_file_is_put_back_if_the_second_cannot_be_replaced(tmp_path, changes, monkeypatch):
    def replace(source, target, replace=os.replace):
        if target.name == "b":
            raise OSError(16, "Device or resource busy")  # as a file that is mounted into a container is
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(UsageError, match="busy"):
        apply(changes)
    assert contents(tmp_path) == {"a": b"old", "b": b"old"}
