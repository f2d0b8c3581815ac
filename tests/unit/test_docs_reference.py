"""The reference has every command, option and public name, as the code has them, and no others."""

import argparse
import importlib
import inspect
import itertools
import re

import manual
import numpy as np
import pytest
from manual import DOCS, PAGES, read

import caulk
import caulk.rl
from caulk.cli import dispatch
from caulk.record import store
from caulk.report import kinds
from caulk.settings import SETTINGS

COMMANDS = manual.sections(DOCS / "reference" / "cli.md")
API = manual.sections(DOCS / "reference" / "python.md")
# Their methods are those of the class that they stand in for.
STAND_INS = ("CompactArray", "CompactDeque", "RecycledEnv", "SB3ReplayBuffer", "TorchRLStorage")

each_command = pytest.mark.parametrize("command", dispatch._COMMANDS)
each_package = pytest.mark.parametrize(
    "package", [caulk, pytest.param(caulk.rl, marks=pytest.mark.frameworks)], ids=lambda package: package.__name__
)


def arguments_of(command):
    parser = importlib.import_module(f"caulk.cli.{command}").add_parser(argparse.ArgumentParser().add_subparsers())
    return [action for action in parser._actions if action.help != argparse.SUPPRESS and action.dest != "help"]


def flags_of(command):
    return {flag for action in arguments_of(command) for flag in action.option_strings}


def as_documented(option):
    """Such as `--out DIR`. A choice among names is NAME."""
    flag = max(option.option_strings, key=len)
    return flag if option.nargs == 0 else f"{flag} {option.metavar or 'NAME'}"


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(one.name, one.kind, one.default) for one in found if one.name != "self"]


def test_each_command_has_a_section():
    assert {heading for heading in COMMANDS if heading.startswith("caulk ")} == {
        f"caulk {command}" for command in dispatch._COMMANDS
    }


@each_command
def test_a_commands_table_has_exactly_its_options(command):
    options = [as_documented(action) for action in arguments_of(command) if action.option_strings]
    assert sorted(manual.names(COMMANDS[f"caulk {command}"])) == sorted(options)


@each_command
def test_a_commands_section_has_its_positional_arguments_and_choices(command):
    section = COMMANDS[f"caulk {command}"]
    [usage] = manual.blocks(section, "text")
    for action in arguments_of(command):
        assert action.option_strings or action.metavar in re.findall(r"[A-Z_=]+", usage)
        assert set(action.choices or ()) <= set(manual.code_spans(section))


def test_a_command_in_a_sentence_exists_and_has_those_options():
    spans = {span for page in PAGES for span in manual.code_spans(read(page)) if re.match(r"caulk [a-z]", span)}
    for span in spans:
        _, command, *words = span.split()
        assert command in dispatch._COMMANDS, span
        ours = itertools.takewhile(lambda word: word not in ("--", "-m") and not word.endswith(".py"), words)
        assert {word for word in ours if word.startswith("--")} <= flags_of(command), span


@each_package
def test_each_public_name_has_a_row(package):
    named = {re.match(r"\w+", name)[0] for name in manual.names(API[package.__name__])}
    assert named == set(package.__all__)


@each_package
def test_each_signature_is_the_real_one(package):
    for entry in manual.names(API[package.__name__]):
        name, is_called, rest = entry.partition("(")
        owner, _, member = name.partition(".")
        thing = getattr(getattr(package, owner), member) if member else getattr(package, owner)
        if is_called:
            documented = eval(f"lambda {rest.removesuffix(')')}: None", {"np": np})
            assert parameters(documented) == parameters(thing), entry
        else:
            assert not inspect.isroutine(thing), f"{entry} needs its signature"


@each_package
def test_each_public_method_and_field_is_named(package):
    for name in set(package.__all__) - set(STAND_INS):
        if not inspect.isclass(thing := getattr(package, name)):
            continue
        members = {*vars(thing), *vars(thing).get("__annotations__", ())}
        named = set()
        for entries, spans in manual.rows(API[package.__name__]):
            if any(re.match(rf"{name}\b", entry) for entry in entries):
                named |= {entry.partition("(")[0].removeprefix(f"{name}.") for entry in entries} | set(spans)
        assert {member for member in members if not member.startswith("_")} <= named, name


def test_a_name_in_a_sentence_is_public():
    spans = [span for page in PAGES for span in manual.code_spans(read(page))]
    named = {found[1] for span in spans if (found := re.match(r"caulk\.(\w+)", span))}
    assert named - {"rl"} <= set(caulk.__all__)


def test_the_table_of_settings_is_the_codes():
    assert set(manual.names(manual.sections(DOCS / "guide" / "reducing-memory.md")["Make settings in time"])) == set(
        SETTINGS
    )


def test_the_records_version_and_tables_are_the_codes():
    section = manual.sections(DOCS / "internals" / "file-formats.md")["Records"]
    assert manual.names(section) == re.findall(r"CREATE TABLE (\w+)", store._SCHEMA)
    assert re.search(r"which\s+is\s+(\d+)", section)[1] == str(store.FORMAT_VERSION)


def test_each_kind_has_a_section():
    described = re.findall(r"^### (.+)$", read(DOCS / "guide" / "findings.md"), flags=re.MULTILINE)
    assert sorted(described) == sorted([*kinds._OF_GROWTH, *kinds._OF_WASTE, "shadowed-import"])
