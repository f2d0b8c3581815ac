"""Text is rendered as Unicode, and degraded for the stream that shows it."""

from types import SimpleNamespace

import pytest

from caulk.text import draw_path, for_stream


@pytest.mark.parametrize("encoding, corner", [("UTF-8", "└"), ("ascii", "\\"), ("latin-1", "\\"), (None, "\\")])
def test_only_the_corners_of_a_path_depend_on_the_encoding(encoding, corner):
    path = [SimpleNamespace(text=text, remark="", culprit=False) for text in ("└ a", '["└ b"]', "")]
    shown = for_stream("\n".join(draw_path(path, "Held by")), SimpleNamespace(encoding=encoding))
    assert [line.strip() for line in shown.split("\n")] == ["Held by          └ a", f'{corner} ["└ b"]', corner]
