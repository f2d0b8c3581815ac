"""Takes long strings and comments out of source text. Records get attached to bug reports, and one may be a key."""

import ast
import io
import tokenize
from collections.abc import Iterator

from caulk.settings import SETTINGS

_LONGEST = 24  # characters, of a string or a comment that is kept
_LITERALS = (ast.Constant, ast.JoinedStr, getattr(ast, "TemplateStr", ast.JoinedStr))


def masked_lines(text: str, tree: ast.Module) -> list[str]:
    """The text's lines, with `"..."` for each line's share of a long string, and `# ...` for a long comment."""
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT and len(token.string.lstrip("# ")) > _LONGEST:
            number, column = token.start
            lines[number - 1] = lines[number - 1][:column] + "# ..."
    encoded = [line.encode() for line in lines]  # the tree's columns count bytes
    for node in sorted(_long_strings(tree), key=lambda node: (node.lineno, node.col_offset), reverse=True):
        last = node.end_lineno or node.lineno
        for number in range(node.lineno, last + 1):
            line = encoded[number - 1]
            before = line[: node.col_offset] if number == node.lineno else b""
            after = line[node.end_col_offset :] if number == last else b""
            encoded[number - 1] = before + b'"..."' + after
    return [line.decode(errors="replace") for line in encoded]


def _long_strings(tree: ast.Module) -> Iterator[ast.expr]:
    """The strings to mask.

    A literal spans all its adjacent parts, and an f-string all its fields. Parts that `+` joins count as one.
    """
    waiting: list[ast.AST] = [tree]
    while waiting:
        operands = _operands(waiting.pop())
        strings = [operand for operand in operands if isinstance(operand, ast.expr) and _is_string(operand)]
        if sum(map(_length, strings)) > _LONGEST:
            yield from strings
        waiting += [child for operand in operands if not _is_string(operand) for child in ast.iter_child_nodes(operand)]


def _operands(node: ast.AST) -> list[ast.AST]:
    operands, waiting = [], [node]
    while waiting:
        operand = waiting.pop()
        if isinstance(operand, ast.BinOp) and isinstance(operand.op, ast.Add):
            waiting += [operand.left, operand.right]
        else:
            operands.append(operand)
    return operands


def _is_string(node: ast.AST) -> bool:
    return isinstance(node.value, str | bytes) if isinstance(node, ast.Constant) else isinstance(node, _LITERALS)


def _length(string: ast.AST) -> int:
    """The characters of a string that count. A memory setting's name is no secret, and a finding needs it."""
    values = (node.value for node in ast.walk(string) if isinstance(node, ast.Constant))
    return sum(len(value) for value in values if isinstance(value, str | bytes) and value not in SETTINGS)
