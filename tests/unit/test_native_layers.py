"""The C is in layers: a folder of native/ uses only itself and the folders before it."""

import os
import re

import pytest
from paths import ROOT

NATIVE = ROOT / "src" / "caulk" / "native"
LAYERS = ["base", "sampler", "hooks", "census", "module.c"]
PRELOADED = [
    "sampler/preload.c",
    "sampler/samples.c",
    "sampler/openings.c",
    "sampler/operators.c",
    "sampler/overcommit.c",
]
SOURCES = {path.relative_to(NATIVE).as_posix(): path.read_text(encoding="utf-8") for path in NATIVE.rglob("*.[ch]")}


def layer(file):
    return LAYERS.index(file.split("/")[0])


def code(text):
    """The text without its comments, strings and characters."""
    return re.sub(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", " ", text, flags=re.DOTALL)


def includes(file, text):
    names = re.findall(r'^\s*#\s*include "(.+?)"', text, flags=re.MULTILINE)
    return [os.path.normpath(os.path.join(os.path.dirname(file), name)) for name in names]


def functions(text, static):
    """The functions that a file defines, either the static ones or the others. EXPORT marks a stand-in for libc's."""
    found = re.findall(r"^(?:__attribute__\(\(.*?\)\) )?(\w[\w *]*?)\b(\w+)\([^;{]*\{", code(text), flags=re.MULTILINE)
    return {name for before, name in found if ("static" in before) == static and "EXPORT" not in before}


def variables(text):
    """The variables that a .c file defines for other files."""
    lines = re.findall(r"^(?!static|extern|typedef)\w[^=;({\n]*[=;]", code(text), flags=re.MULTILINE)
    return {name for line in lines for name in declared_names(line)}


def declared_names(declaration):
    return re.findall(r"(\w+)(?:\[[^\]]*\])?\s*[,;=]", declaration)


def violations(sources):
    """Each use of a later layer: by its header, by a call or prototype of its function, or by an `extern`."""
    defined = {file: text for file, text in sources.items() if file.endswith(".c")}
    function_homes = {name: file for file, text in defined.items() for name in functions(text, static=False)}
    variable_homes = {name: file for file, text in defined.items() for name in variables(text)}
    found = []
    for file, text in sources.items():
        calls = set(re.findall(r"(?<![.>\w])(\w+)\(", code(text))) - functions(text, static=True)
        externs = {name for line in re.findall(r"\bextern\b[^;{]*;", code(text)) for name in declared_names(line)}
        used = {header: header for header in includes(file, text)}
        used |= {name: function_homes[name] for name in calls & function_homes.keys()}
        used |= {name: variable_homes[name] for name in externs & variable_homes.keys()}
        found += [f"{file} uses {name}" for name, home in used.items() if layer(home) > layer(file)]
    return found


def test_every_file_is_in_a_layer():
    assert {file.split("/")[0] for file in SOURCES} == set(LAYERS)


def test_no_layer_uses_a_later_one():
    assert violations(SOURCES) == []


@pytest.mark.parametrize(
    ("file", "added", "name"),
    [
        ("hooks/clock.c", '#include "../census/census.h"', "census/census.h"),
        ("base/base.h", "int schedule_is_running(void);", "schedule_is_running"),
        ("base/channel.c", "static void flush_all(void) { gc_calls_flush(); }", "gc_calls_flush"),
        ("hooks/hooks.h", "extern int census_is_running;", "census_is_running"),
        ("base/guest.c", "extern const struct sampler *sampler;", "sampler"),
    ],
)
def test_a_use_of_a_later_layer_is_found(file, added, name):
    assert violations(SOURCES | {file: f"{SOURCES[file]}\n{added}\n"}) == [f"{file} uses {name}"]


def test_the_preloaded_libraries_include_nothing_of_python():
    """Programs that are not Python load them too."""
    files, waiting = set(), list(PRELOADED)
    while waiting:
        files.add(file := waiting.pop())
        waiting += set(includes(file, SOURCES[file])) - files
    assert [file for file in files if not file.startswith("sampler/") or "Python.h" in SOURCES[file]] == []
