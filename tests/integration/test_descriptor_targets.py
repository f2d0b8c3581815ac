"""A leak of descriptors says what they point to."""

LEAK = """
    import os, socket, tempfile
    from pace import paced
    lasting = [socket.socket(socket.AF_UNIX) for _ in range(60)]
    for step in paced(400, 4):
        if step % 5 == 0:
            os.remove(tempfile.mkstemp(prefix=os.environ["PATIENT"], suffix=".xml")[1])
"""


def test_the_new_ones_are_named_by_a_pattern_and_the_old_ones_are_not(project):
    (project.folder / "scratch").mkdir()
    project.environment |= {"TMPDIR": str(project.folder / "scratch"), "PATIENT": "hunter"}
    finding = project.only_leak(LEAK)
    assert finding["evidence"][0].endswith("The new ones are deleted *.xml files in the temporary folder.")
    assert "*.xml files in the temporary folder" in project.report("--redact")["findings"][0]["evidence"][0]
    (record,) = project.folder.glob(".caulk/*/*.sqlite")
    assert b"*.xml" in record.read_bytes() and b"hunter" not in record.read_bytes()
