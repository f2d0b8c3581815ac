"""Neither a long string in the source nor data that comes as a name reaches the record, the page or --redact."""

from test_privacy import everything_in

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
