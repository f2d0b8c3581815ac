"""Names of compiled functions, and the choice of the native stack that stands for a line."""

import sys
from collections import Counter

import pytest

from caulk.diagnosis.heap.native_stacks import stack_behind_growth
from caulk.record.census import NativeFrame
from caulk.record.names import is_symbol_name
from caulk.supervisor.symbols import elf
from caulk.supervisor.symbols.demangle import demangled


@pytest.mark.skipif(sys.platform != "linux", reason="needs libstdc++")
@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("mj_makeData.part.0", "mj_makeData"),
        ("fopen@@GLIBC_2.2.5", "fopen"),
        ("_ZN5World3addERKSt6vectorIiSaIiEE.cold", "World::add"),
        (
            "_ZNSt6vectorIiSaIiEE17_M_realloc_insertIJRKiEEEvN9__gnu_cxx17__normal_iteratorIPiS1_EEDpOT_",
            "std::vector::_M_realloc_insert",
        ),
        ("_ZN12_GLOBAL__N_14Pool4growEv", "(anonymous namespace)::Pool::grow"),
        ("_ZZNK5World4stepEvENKUliE_clEi", "World::step::{lambda#1}::operator()"),
        ("_ZN3LoglsB5cxx11Ei", "Log::operator<<"),
        ("_ZNK3BoxcvbEv", "Box::operator bool"),
        ("_ZN3MapixEi", "Map::operator[]"),
        ("_Znam", "operator new[]"),
        ("_ZN6engine5world4step17h0123456789abcdefE", "engine::world::step"),
        ("_Zbroken", "_Zbroken"),
    ],
)
def test_demangled(symbol, name):
    assert demangled(symbol) == name and is_symbol_name(name)


def test_a_name_that_was_generated_from_data_is_not_kept():
    assert not is_symbol_name("kernel_4111111111111111")


@pytest.mark.parametrize("content", [b"", b"\x7fELF" + b"\xff" * 5000, b"\x7fELF" + b"\x02\0\0\0" * 5000])
def test_a_damaged_file_has_no_functions(tmp_path, content):
    (file := tmp_path / "lib.so").write_bytes(content)
    with file.open("rb") as stream:
        fingerprint = elf._fingerprint(stream.fileno())
    assert elf.functions_before(str(file), fingerprint, [4096]) == {}


def stack(*symbols):
    return tuple(NativeFrame("/lib.so", symbol, 0) for symbol in symbols)


def test_growth_counts_and_not_size():
    scratch, leak = stack("scratch", "step"), stack("contacts", "step")
    censuses = [Counter(), Counter({scratch: 9e6, leak: 1e6}), Counter({scratch: 9e6, leak: 3e6})]
    assert stack_behind_growth(censuses) == leak
    assert stack_behind_growth(censuses[:1]) == ()


def test_the_small_stacks_below_one_function_count_together():
    sizes = {stack("name", "Body", "add"): 3, stack("mesh", "Body", "add"): 4, stack("log", "add"): 5, (): 6}
    assert stack_behind_growth([Counter(sizes)]) == stack("mesh", "Body", "add")
