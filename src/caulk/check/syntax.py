"""Small questions about syntax trees."""

import ast
import re
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.AsyncFor | ast.While
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Located = ast.stmt | ast.expr | ast.alias

_LONGEST_BRIEF = 60  # characters


def last_name(node: ast.AST | None) -> str:
    """`c` of `a.b.c`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def words(*nodes: ast.AST) -> set[str]:
    """The lower-case words of the names and strings in expressions."""
    texts = [
        last_name(part) or (part.value if isinstance(part, ast.Constant) and isinstance(part.value, str) else "")
        for node in nodes
        for part in ast.walk(node)
    ]
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", " ".join(texts))}


def start(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def end(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def contains(outer: ast.AST, inner: ast.AST) -> bool:
    """Whether one node lies within another of the same file."""
    return start(outer) <= start(inner) and end(inner) <= end(outer)


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for name in ("body", "orelse", "finalbody"):
        if isinstance(block := getattr(node, name, None), list):
            yield block


def operands(node: ast.expr | None) -> Iterator[ast.expr]:
    """The operands of an arithmetic expression."""
    if isinstance(node, ast.BinOp):
        yield from operands(node.left)
        yield from operands(node.right)
    elif isinstance(node, ast.UnaryOp):
        yield from operands(node.operand)
    elif node:
        yield node


def brief(node: ast.AST) -> str:
    """An expression for a message. A call loses its arguments."""
    text = f"{ast.unparse(node.func)}()" if isinstance(node, ast.Call) else ast.unparse(node)
    return text if len(text) <= _LONGEST_BRIEF else text[: _LONGEST_BRIEF - len("...")] + "..."
