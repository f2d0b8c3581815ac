"""The help can be read without the manual."""

import argparse
import importlib

import pytest
from wording import retired_words

from caulk.cli import dispatch


@pytest.mark.parametrize("words", [(), *((command,) for command in dispatch._COMMANDS)], ids=str)
def test_no_help_has_a_private_word(words, capsys):
    with pytest.raises(SystemExit):
        dispatch.dispatch([*words, "--help"])
    text = capsys.readouterr().out
    assert text.startswith("usage: caulk") and not retired_words(text)


@pytest.mark.parametrize("command", dispatch._COMMANDS)
def test_each_argument_is_explained(command):
    parser = importlib.import_module(f"caulk.cli.{command}").add_parser(argparse.ArgumentParser().add_subparsers())
    assert [action.dest for action in parser._actions if not action.help] == []
