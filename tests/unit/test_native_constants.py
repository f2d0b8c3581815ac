"""What C and Python both define has the same value in each.

The C is read as text. Exporting its values would not do, since records are read where the extension is not built.
"""

import ast
import ctypes
import pkgutil
import re

import pytest
from paths import ROOT

from caulk.probe import library, torch_layout
from caulk.record import census, names
from caulk.supervisor import caps
from caulk.supervisor.counters import Counters

NATIVE = ROOT / "src" / "caulk" / "native"


def source(file):
    return re.sub(r"/\*.*?\*/", "", (NATIVE / file).read_text(encoding="utf-8"), flags=re.DOTALL)


def match(file, pattern):
    found = re.search(pattern, source(file), flags=re.DOTALL)
    assert found, f"{file} has nothing like {pattern}"
    return found[1]


def define(file, name):
    return eval(match(file, rf"#define {name} ([^\n]+)"), {})


def enum(file, member):
    """The values of the enum that has this member, by name."""
    values, value = {}, -1
    for name, given in re.findall(r"(\w+)(?: = ('.'|\d+))?", match(file, rf"enum \w* ?\{{([^}}]*\b{member}\b[^}}]*)")):
        values[name] = value = ast.literal_eval(given) if given else value + 1
    return values


def int64_fields(file, struct):
    lines = re.findall(r"\bint64_t ([^;]+);", match(file, rf"struct {struct} \{{([^}}]*)"))
    return [name.strip() for line in lines for name in line.split(",")]


@pytest.mark.parametrize(
    ("file", "name", "in_python"),
    [
        ("census/devices.c", "TORCH_ROUNDING", "supervisor.pools:_TORCH_ROUNDING"),
        ("census/graphs.c", "DEEP", "diagnosis.thresholds:DEEP_GRAPH_NODES"),
        ("census/ray_store.c", "BY_REFERENCE", "supervisor.ray_census:_REFERENCE"),
        ("census/torch_layout.h", "INLINE_AXES", "probe.torch_layout:_INLINE_AXES"),
        ("census/torch_layout.h", "MOST_TENSOR_WORDS", "probe.torch_layout:_IMPL_WORDS"),
        ("census/torch_layout.h", "STORAGE_WORDS", "probe.torch_layout:_STORAGE_WORDS"),
        ("hooks/gc_calls.c", "WORTH_A_CENSUS", "diagnosis.thresholds:USEFUL_COLLECTION_BYTES"),
    ],
)
def test_a_number_is_the_same(file, name, in_python):
    assert define(file, name) == pkgutil.resolve_name(f"caulk.{in_python}")


@pytest.mark.parametrize(
    ("file", "pattern", "in_python"),
    [
        ("hooks/gc_calls.c", r'schedule_one_off\("(\w+)"', "record.census:BEFORE_COLLECT"),
        ("census/census.c", r'walk_program\(strcmp\(trigger, "(\w+)"', "record.census:AT_END"),
        ("hooks/leak_test.c", r'schedule_census_into\(fd, "(\w+)"', "diagnosis.trends.selection:COUNTED"),
        ("census/census.c", r'postpone_runners\(!strcmp\(trigger, "(\w+)"', "diagnosis.trends.selection:COUNTED"),
    ],
)
def test_a_trigger_is_the_same(file, pattern, in_python):
    assert match(file, pattern) == pkgutil.resolve_name(f"caulk.{in_python}")


@pytest.mark.parametrize(
    ("file", "member", "module"),
    [
        ("hooks/clock.c", "RESET", library),
        ("hooks/clock.c", "ONE_ENV", library),
        ("census/census.h", "MODULE", census),
        ("census/census.h", "RECYCLED", census),
    ],
)
def test_an_enum_is_the_same(file, member, module):
    in_c = enum(file, member)
    in_c.pop("SAME", None)  # this edge makes no node
    assert in_c == {name: getattr(module, name) for name in in_c}


def test_env_phases_have_the_same_bits_and_order():
    in_c = [(name.removeprefix("AT_").lower(), bit) for name, bit in enum("hooks/hooks.h", "AT_RESET").items()]
    assert in_c == list(census.OCCASIONS.items())
    assert re.findall(r"env_phase_counts\.(\w+)s\b", source("census/census.c")) == list(census.OCCASIONS)


def test_the_stacks_without_places_have_the_same_numbers():
    in_c = enum("hooks/hooks.h", "STACK_FRAMELESS")
    assert (in_c["STACK_FRAMELESS"], in_c["STACK_IMPORT"]) == (census.FRAMELESS, census.IMPORTING)


def test_the_roots_that_are_no_modules_have_the_same_names():
    in_c = re.findall(r'root_called\("(.+?)"\)', source("census/roots.c"))
    assert in_c == [census.OUTPUT_HISTORY, census.LAST_TRACEBACK]
    runner = match("census/walk.c", r'\{MODULE, \.text = "(.+?)"')
    assert f"{runner}." in pkgutil.resolve_name("caulk.workflows.leak_test.runner_memory:_ROOTS")
    assert all(map(names.is_qualified_name, [*in_c, runner]))


def test_a_key_in_a_path_has_the_same_longest_length():
    longest = int(match("census/expand.c", r"PyUnicode_GET_LENGTH\(key\) > (\d+)"))
    assert names.is_field_name("k" * longest) and not names.is_field_name("k" * (longest + 1))


def test_the_page_of_counters_has_the_same_layout():
    numbers = [(name, ctypes.c_int64) for name in int64_fields("base/base.h", "counters")]
    ledger = ctypes.c_char * int(match("base/base.h", r"char ledger\[(\d+)\]"))
    assert Counters._fields_ == [*numbers, ("ledger", ledger)]


def test_the_layout_of_tensors_has_the_same_fields():
    file = "census/torch_layout.h"
    tree = ast.parse((NATIVE.parent / "probe" / "torch_layout.py").read_text(encoding="utf-8"))
    measured = next(node for node in ast.walk(tree) if isinstance(node, ast.Dict))
    assert [key.value for key in measured.keys] == int64_fields(file, "torch_layout")
    sizes = [int(match(file, rf"\b{array}\[(\d+)\]")) for array in ("memories", "dtypes", "name")]
    assert sizes == [torch_layout._TABLE_ROWS, torch_layout._TABLE_ROWS, torch_layout._NAME_BYTES]


@pytest.mark.parametrize(
    ("cap", "file", "limit", "words"),
    [
        ("CAP_MAPPINGS", "sampler/sampler.h", "MAPPING_CAPACITY", "mappings"),
        ("CAP_STACKS", "hooks/hooks.h", "STACK_CAPACITY", "call stacks"),
        ("CAP_NAMES", "hooks/stacks.c", "NAME_CAPACITY", "names"),
        ("CAP_PATHS", "census/paths.c", "MOST_NODES", "reference paths"),
        ("CAP_HOLDERS", "census/emit.c", "MOST_NODES", "large containers"),
        ("CAP_NUMBERS", "census/numbers.c", "MOST_NUMBERS", "numbers"),
        ("CAP_HANDLES", "hooks/handles.c", "MOST_DESCRIPTORS", "file descriptors"),
        ("CAP_HANDLES", "hooks/handles.c", "MOST_SEGMENTS", "segments"),
    ],
)
def test_the_text_of_a_cap_quotes_its_limit(cap, file, limit, words):
    (text,) = caps.told_by(enum("sampler/sampler.h", cap)[cap])
    assert f"{define(file, limit):,} {words}" in text


def test_each_cap_has_a_text():
    assert len(caps.told_by(-1)) == len(enum("sampler/sampler.h", "CAP_SAMPLES"))
