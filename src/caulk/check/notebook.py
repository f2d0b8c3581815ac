"""A Jupyter notebook as one Python source, with its cells in the order of the file."""

import ast
import json
import re
from pathlib import Path

from caulk.check.source import PARSE_ERRORS, Source, explain, parse

_RUN_THEIR_BODY = ("time", "timeit", "capture", "prun", "memit")
_SHELLS = ("bash", "sh", "script", "system", "sx")
_MAGIC = re.compile(
    r"""(?P<indent>\s*) (?:
        (?:[\w.,\s]+=\s*)? (?: !(?!=)(?P<shell>.*) | %{1,2}(?P<name>[a-zA-Z]\w*)\s*(?P<rest>.*) )
        | (?P<bare>pip|conda|cd|ls|pwd|env|run|matplotlib|load_ext)\s+(?P<words>[^=(\s].*)
        | \?.* | [\w.*]+\?{1,2}\s*
    )""",
    re.VERBOSE,
)


def read_notebook(path: Path) -> Source:
    try:
        notebook = json.loads(path.read_bytes())
        metadata = notebook.get("metadata") or {}
        language = (metadata.get("kernelspec") or {}).get("language") or (metadata.get("language_info") or {}).get(
            "name"
        )
        if not (language or "python").lower().startswith(("python", "ipython")):
            return Source()
        cells = [
            (number, "".join(cell.get("source") or ""))
            for number, cell in enumerate(notebook["cells"], 1)
            if cell["cell_type"] == "code"
        ]
    except OSError as error:
        return Source(problems=[explain(error)])
    except (ValueError, RecursionError) as error:
        return Source(problems=[f"it is not JSON ({error}): open it in Jupyter and save it again"])
    except (AttributeError, KeyError, TypeError):
        return Source(problems=["it is not a notebook of format 4: open it in Jupyter and save it again"])
    source = Source()
    for number, text in cells:
        lines = re.split(r"\r\n?|\n", text)
        try:
            source.tree.body += ast.increment_lineno(_parse_cell(list(lines)), len(source.lines)).body
        except PARSE_ERRORS as error:
            source.problems.append(f"cell {number}, {explain(error)}")
        source.lines += lines
        source.cells += [(number, line) for line in range(1, len(lines) + 1)]
    return source


def _parse_cell(lines: list[str]) -> ast.Module:
    first = next((line for line in lines if line.strip()), "")
    if (magic := re.match(r"\s*%%(\w+)", first)) and magic[1] not in _RUN_THEIR_BODY:
        return parse(_os_call("system", magic[1]) if magic[1] in _SHELLS else "")
    if indent := first[: len(first) - len(first.lstrip())]:  # IPython forgives a cell that is indented as a whole
        lines = [line.removeprefix(indent) for line in lines]
    while True:
        # Only a line that the parser refuses is taken for a magic: one inside a string or brackets may look the same.
        try:
            return parse("\n".join(lines))
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            # An open quote or bracket in a shell line is noticed further down.
            index = next((at for at in range(index, -1, -1) if _MAGIC.fullmatch(lines[at])), -1)
            if index < 0 or not (magic := _MAGIC.fullmatch(lines[index])):
                raise
            end = index
            while lines[end].endswith("\\") and end + 1 < len(lines):
                end += 1
            lines[index : end + 1] = [magic["indent"] + _as_python(magic), *[""] * (end - index)]


def _as_python(magic: re.Match[str]) -> str:
    name, rest = magic["name"] or magic["bare"], magic["rest"] or magic["words"] or ""
    if magic["shell"]:
        return _os_call("system", magic["shell"])
    if name in ("env", "set_env") and (setting := re.match(r"(\w+)(?:\s*=\s*|\s+)(\S+)", rest)):
        return _os_call("putenv", *setting.groups())
    return rest if name == "time" and rest and not rest.startswith("-") else "pass"


def _os_call(function: str, *arguments: str) -> str:
    return f"__import__('os').{function}({', '.join(map(ascii, arguments))})"
