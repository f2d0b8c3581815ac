"""A unified diff that `git apply` and `patch -p1` take, whatever the file's name, encoding and line ends."""

import difflib
import io
import os
import re

_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_UNSAFE_IN_A_NAME = re.compile(rb'[^ -~]|["\\]')


def unified(name: str, before: bytes, after: bytes) -> bytes:
    old, new = (io.BytesIO(content).readlines() for content in (before, after))
    lines = difflib.diff_bytes(difflib.unified_diff, old, new, _label(f"a/{name}"), _label(f"b/{name}"))
    return b"".join(line if line.endswith(b"\n") else line + _NO_NEWLINE for line in lines)


def _label(name: str) -> bytes:
    """The name as Git writes it: quoted with octal escapes if it must be, and ended by a tab if it has a space."""
    raw = os.fsencode(name)
    escaped = _UNSAFE_IN_A_NAME.sub(lambda match: b"\\%03o" % match[0][0], raw)
    if escaped != raw:
        return b'"%s"' % escaped
    return raw + b"\t" if b" " in raw else raw
