"""Which strings, comments and names count as the program's data."""

import dataclasses
import sys
import textwrap

import pytest
from paths import RELEASED_RECORDS
from report_tools import record_file

from caulk.record import names, store
from caulk.report.redact import Redactor
from caulk.supervisor.source.files import Sources

KEY = "0123456789abcdef" * 2


def shown(source):
    source = textwrap.dedent(source).lstrip("\n").replace("KEY", KEY)
    sources = Sources(lambda file: source)
    return [sources.line("train.py", number) for number in range(1, len(source.splitlines()) + 1)]


@pytest.mark.parametrize(
    "source, lines",
    [
        ('f("https://x"\n  "?k=KEY", size)', ['f("..."', '"...", size)']),
        ('f("0123456789abc"\n  "0123456789abc")', ['f("..."', '"...")']),
        ('f("0123456789abc" +\n  "0123456789abc" + name)', ['f("..." +', '"..." + name)']),
        ('f("""a\nKEY\nb""", size)', ['f("..."', '"..."', '"...", size)']),
        ('f(b"a\\\nKEY", size)', ['f("..."', '"...", size)']),
        ('f("a" \\\n  "KEY")', ['f("..."', '"...")']),
        ('f(f"{a}0123456789abc{b}"\n  f"0123456789abc{c}", size)', ['f("..."', '"...", size)']),
        ('f(f"""{a}\n{g(\'KEY\')}""")', ['f("..."', '"...")']),
        ('f("é", "KEY", "ü", "KEY")  # é', ['f("é", "...", "ü", "...")  # é']),
        ('f("#short")  # KEY', ['f("#short")  # ...']),
        ('f("a"  # KEY\n  "b")', ['f("a"  # ...', '"b")']),
        ('f("KEY"\n  # KEY\n  "b")  # KEY', ['f("..."', '"..."', '"...")  # ...']),
        ('f("a"\r\n  "KEY")\r\n', ['f("..."', '"...")']),
        ('match x:\n  case {"KEY": 1}: pass', ["match x:", 'case {"...": 1}: pass']),
        ('f(f"{step} of {total:>9}", "short")', ['f(f"{step} of {total:>9}", "short")']),
        ('os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "0"', ['os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "0"']),
    ],
)
def test_long_string_or_comment_is_masked_on_every_line(source, lines):
    assert shown(source) == lines


def test_redact_hides_such_names_in_a_record_of_an_earlier_caulk():
    record = store.read(record_file(RELEASED_RECORDS / "format-2"))
    census = record.censuses[1][0]
    named = [census.nodes[1]._replace(edge=".", name="someone@example.org", type="other@example.net")]
    record.censuses[1][0] = dataclasses.replace(census, nodes=[census.nodes[0], *named])
    assert "@" not in Redactor([record])("users.someone@example.org[*] holds other@example.net")


def test_names_that_libraries_use_are_not_taken_for_data():
    import numpy.random  # noqa: F401

    modules = [module for name, module in sys.modules.copy().items() if name.startswith("numpy.random")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    assert all(names.is_qualified_name(f"{kind.__module__}.{kind.__qualname__}") for kind in classes)
    assert all(map(names.is_qualified_name, ["<lambda>", "Conv2d", "c_double_Array_100000", "RayTaskError(OSError)"]))
    assert all(map(names.is_variable_name, ["_fp32_params", "obs_84x84", ".0", "größe"]))
