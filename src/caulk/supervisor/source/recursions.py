"""Finds the user's call behind a library's nested function that is a cycle."""

import ast
import contextlib
import warnings

from caulk.record.census import Recursion
from caulk.supervisor.source.code import Code
from caulk.supervisor.source.files import Sources
from caulk.supervisor.source.heap import Clues
from caulk.supervisor.source.outline import CONSTRUCTORS, TOP_LEVEL

_FEWEST_FUNCTIONS = 8  # in the garbage, before any file is read for them
_DEEPEST_CALL = 3  # from the user's line to the function that makes the nested one
_MOST_FILES = 8  # that are read in a run


class RecursionMakers:
    def __init__(self, code: Code, sources: Sources) -> None:
        self._code, self._sources = code, sources
        self._calls: dict[str, list[tuple[str, set[str]]]] = {}  # by file: each function, and the names that it calls

    def with_call(self, recursion: Recursion, clues: Clues) -> Recursion:
        """The recursion, with the user's call that is nearest to making it, if the source shows one."""
        *owner, maker = recursion.function.partition(".<locals>")[0].split(".")
        if recursion.user or recursion.objects < _FEWEST_FUNCTIONS:
            return recursion
        lineages = (classes for classes in clues.classes.values() if classes and classes[0][0] == recursion.keeps)
        files = dict.fromkeys([recursion.file, *(file for _, file in next(lineages, []) if file.endswith(".py"))])
        functions = [function for file in files for function in self._functions_in(file)]
        names = {owner[-1] if owner and maker in CONSTRUCTORS else maker}
        for _ in range(_DEEPEST_CALL):
            for function in self._code.users_functions:
                for call, context, line in function.calls:
                    if call.name in names and (context.loops or function.name != TOP_LEVEL):
                        return recursion._replace(call_file=function.file, call_line=line, call_function=function.name)
            names = {name for name, called in functions if called & names and name not in CONSTRUCTORS}
        return recursion

    def _functions_in(self, file: str) -> list[tuple[str, set[str]]]:
        if file not in self._calls and len(self._calls) < _MOST_FILES and (text := self._sources.text(file)):
            self._calls[file] = []
            with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                definitions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
                self._calls[file] = [(definition.name, _called_in(definition)) for definition in definitions]
        return self._calls.get(file, [])


def _called_in(definition: ast.FunctionDef) -> set[str]:
    functions = (node.func for node in ast.walk(definition) if isinstance(node, ast.Call))
    return {
        function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "") for function in functions
    }
