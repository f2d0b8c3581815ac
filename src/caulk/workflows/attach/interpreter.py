"""Finds CPython in another process."""

import contextlib
import os
import re

from caulk.workflows.attach.image import Image, Memory

_SYSTEM_LIBRARY = re.compile(r"(libc|libdl|libm|ld-linux[\w-]*)(\.so\.\d+|-2\.\d+\.so)")  # glibc's; never unloaded


class Interpreter:
    """The executable, libpython if it has one, and glibc."""

    def __init__(self, memory: Memory, executable: str) -> None:
        self.own: list[Image] = []  # the executable first, as the loader searches
        self.system: list[Image] = []
        for path, start in list(memory.files()):
            name = os.path.basename(path)
            with contextlib.suppress(ValueError):
                if path == executable:
                    self.own.insert(0, Image(memory, start))
                elif name.startswith("libpython"):
                    self.own.append(Image(memory, start))
                elif _SYSTEM_LIBRARY.fullmatch(name):
                    self.system.append(Image(memory, start))
        self.home = next((image for image in self.own if image.symbol("Py_AddPendingCall")), None)
        self._memory = memory

    def symbol(self, name: str) -> int | None:
        return next(filter(None, (image.symbol(name) for image in (*self.own, *self.system))), None)

    def version(self) -> str:
        """Such as "3.12", with the letter of a free-threaded or debug build, or "older than 3.10"."""
        if address := self.symbol("Py_Version"):
            number = "{3}.{2}".format(*self._memory.read(address, 4))
        else:
            number = "3.10" if self.symbol("Py_NewRef") else "older than 3.10"
        return number + "t" * bool(self.symbol("_Py_DecRefShared")) + "d" * bool(self.symbol("_Py_NegativeRefcount"))
