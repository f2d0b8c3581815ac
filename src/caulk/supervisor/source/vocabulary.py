"""The names that the user's source spells out. Any other name of the user's was made as the program ran."""

import os
import re

from caulk.supervisor.source.files import Sources

# Much quicker than a parser, since every file of the project is read.
_STRING_OR_COMMENT = re.compile(
    r"""#[^\n]*|\"\"\".*?\"\"\"|'''.*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
_CLASS = re.compile(r"\bclass\s+(\w+)\s*(?:\(([^()]*)\))?\s*:")
_MANGLED = re.compile(r"_\w+?(?=__\w)")
# Classes that bring no attributes of their own: a namespace, or a dict whose keys are attributes too.
_NAMESPACE = re.compile(r"(?:.*\.)?(?:object|dict|SimpleNamespace|Namespace|(?:Attr|Easy|Dot)Dict|Munch|Bunch)")


class Vocabulary:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._files: set[str] = set()
        self._words: set[str] = set()
        self._bases: dict[str, list[str]] = {}  # of each class
        self._has_gaps = self._has_running_code = False

    @property
    def is_whole(self) -> bool:
        """Whether all the user's source could be read: not for a notebook, say, whose cells are in no file."""
        return self._has_running_code and not self._has_gaps

    def learn(self, running: list[str], imported: list[str]) -> None:
        """Learns the names in the files of the code that is running, and of the user's modules."""
        self._has_running_code |= bool(running)
        for file in {*running, *imported} - self._files:
            if not self._sources.may_come(file):
                self._files.add(file)
            self._words.update(os.path.splitext(file)[0].split(os.sep))  # a module's name spells its path
            text = self._sources.text(file)
            self._has_gaps |= not text and os.path.basename(file) != "__init__.py"
            code = _STRING_OR_COMMENT.sub("", text)
            self._words.update(re.findall(r"\w+", code))
            self._bases |= {name: bases.replace(",", " ").split() for name, bases in _CLASS.findall(code)}

    def has(self, name: str) -> bool:
        return name in self._words or _MANGLED.sub("", name, 1) in self._words

    def has_qualified(self, name: str) -> bool:
        return all(map(self.has, name.split(".")))

    def covers(self, class_name: str, below: tuple[str, ...] = ()) -> bool:
        """Whether only the user's code names the attributes of such an object, and no library's."""
        if class_name in self._bases and class_name not in below:
            return all(self.covers(base, (*below, class_name)) for base in self._bases[class_name])
        return bool(_NAMESPACE.fullmatch(class_name))
