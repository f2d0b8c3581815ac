"""Neither a long string in the source nor data that comes as a name reaches the record, the page or --redact."""

import dataclasses
import sys
import textwrap

import pytest
from paths import RELEASED_RECORDS
from report_tools import record_file
from test_privacy import everything_in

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


DATA_AS_NAMES = """
    import sys, threading, types
    from pace import paced
    mail, word = sys.argv[1:]
    many = [f"{word}{letter}{other}" for letter in "abcdefghij" for other in "abcdefghij"]

    class Plain: pass
    class Slotted: __slots__ = many
    class Attributes(dict):
        def __init__(self): self.__dict__ = self
    class Derived(threading.Thread): pass
    def make(size): return bytes(size)

    few, crowd, slotted, both, derived = types.SimpleNamespace(), Plain(), Slotted(), Attributes(), Derived(name=mail)
    for owner in (few, both, derived, Plain, sys.modules[__name__]):
        for name in (mail, f"{word}_48213"):
            setattr(owner, name, [bytes(200_000)])
    setattr(few, word + "17", [bytes(200_000)])
    setattr(few, "ali" + "ce", [])
    for name in many:
        setattr(crowd, name, [bytes(9000)]), setattr(slotted, name, [bytes(9000)])
    instance = type(mail, (), {"__module__": mail})()
    instance.kept = bytes(200_000)
    module = sys.modules[mail] = types.ModuleType(mail)
    module.kept = bytes(500_000)
    make.__code__ = make.__code__.replace(co_name=mail)
    crowd.buffer_1000000 = []
    for step in paced(1500, 3):
        getattr(crowd, many[7]).append(make(10_000))
        getattr(few, "ali" + "ce").append(bytes(8000))
        crowd.buffer_1000000.append(bytes(6000))
        if step % 50 == 0:
            cycle = type(instance)()
            setattr(cycle, mail, cycle), setattr(cycle, "load", bytes(5000))
"""


def test_data_that_comes_as_a_name_is_left_out_and_its_leak_is_still_found(project):
    done = project.caulk("run", project.write(DATA_AS_NAMES), "someone@example.org", "patient")
    assert done.returncode == 0, done.stderr
    holders = {found["holder"] for found in project.report()["findings"] if found["kind"] == "retained"}
    assert holders == {"crowd.*[*]", "few.alice[*]", "crowd.buffer_1000000[*]"}
    project.caulk("report", "--html", "page.html")
    for text in (everything_in(project), (project.folder / "page.html").read_text(), done.stderr):
        assert not [word for word in ("someone", "example.org", "patient") if word in text]
    redacted = project.caulk("report", "--redact", "--json", "--html", "page.html").stdout
    assert "few.<key 1>[*]" in redacted and "alice" not in redacted + (project.folder / "page.html").read_text()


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
