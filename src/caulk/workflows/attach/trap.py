"""Has another process's interpreter call `caulk_attach`, without stopping a thread or touching a register.

A short routine is written where no code is: after the end of a library's, in the same page. A `call` of it goes into
the padding before the functions that free common objects, and so returns into the function. None of that can run yet.
The trap is then set by lowering a type's `tp_dealloc` by the length of that call, which changes one byte.

The first thread to free such an object has the GIL, and is in no lock of the interpreter's. It puts every pointer back,
and queues a pending call, which the main thread makes between two bytecodes. So after each of our writes the process is
whole, and needs nothing more from us. What is written stays for good, since a new type may have copied a pointer.
"""

import re
import struct

from caulk.workflows.attach.image import Image, Memory
from caulk.workflows.attach.interpreter import Interpreter

_TYPES = (
    *("PyTuple_Type", "PyList_Type", "PyDict_Type", "PyFloat_Type", "PyUnicode_Type", "PyBytes_Type"),
    *("PyLong_Type", "PyMethod_Type", "PyCFunction_Type", "PySlice_Type", "PyListIter_Type", "PyRange_Type"),
)
_DEALLOC = 48  # its offset in a type
_CALL = 5  # bytes
_JUMP = bytes.fromhex("ff2500000000")  # jmp [rip], which an address follows

# fmt: off
_ROUTINE = bytes.fromhex(
    "57 57"                 # push rdi, twice: the object, and alignment
    "48 8d 35 c7000000"     # lea rsi, [slots]
    "31 c9"                 # xor ecx, ecx
    "48 ad 48 89 c2"        # next: lodsq; mov rdx, rax     where a pointer is
    "48 ad"                 # lodsq                         its value while the trap is set
    "48 85 d2 74 0d"        # test rdx, rdx; jz queue
    "48 39 02 75 ef"        # cmp [rdx], rax; jne next
    "04 05 88 02"           # add al, 5; mov [rdx], al      not `add [rdx]`: `unset` may have come since the cmp
    "ff c1 eb e7"           # inc ecx; jmp next
    "e3 19"                 # queue: jrcxz done
    "ff 15 54000000"        # call [Py_IsInitialized]
    "85 c0 74 0f"           # test eax, eax; jz done
    "48 8d 3d 0b000000"     # lea rdi, [pending]
    "31 f6"                 # xor esi, esi
    "ff 15 49000000"        # call [Py_AddPendingCall]
    "5f 5f c3"              # done: pop rdi, twice; ret
    "50"                    # pending: push rax
    "48 8d 3d 56010000"     # lea rdi, [library]
    "be 02000000"           # mov esi, RTLD_NOW
    "ff 15 3b000000"        # call [dlopen]
    "48 85 c0 74 1e"        # test rax, rax; jz out
    "48 89 c7"              # mov rdi, rax
    "48 8d 35 3c000000"     # lea rsi, [name]
    "ff 15 2e000000"        # call [dlsym]
    "48 85 c0 74 09"        # test rax, rax; jz out
    "48 8d 3d 3a000000"     # lea rdi, [address]
    "ff d0"                 # call rax
    "59 31 c0 c3"           # out: pop rcx; xor eax, eax; ret
)
# fmt: on
_FUNCTIONS = ("Py_IsInitialized", "Py_AddPendingCall", "dlopen", "dlsym")
# The routine, those functions, the name, the address and the slots, which end in zeros. The library's path follows.
_LAYOUT = struct.Struct(f"<128s4Q16s31sx{2 * len(_TYPES)}Q16x")

# What assemblers fill with. It must begin with more than the last operand of a real instruction could look like.
_LONG_NOP = rb"\x0f\x1f(?:\x44\0\0|\x80\0{4}|\x84\0{5})"
_SHORT_NOP = rb"\x90|\x66\x90|\x0f\x1f\0|\x0f\x1f\x40\0|\x66\x0f\x1f\x44\0\0"
_PADDING = re.compile(rb"(?:%b(?:%b)?|\xcc{9}|\x90{9})\Z" % (_LONG_NOP, _SHORT_NOP))


class NoRoom(Exception):
    """This build of Python has no place for the trap."""


class Trap:
    """Making one writes all that cannot run yet."""

    def __init__(self, memory: Memory, interpreter: Interpreter, library: bytes, address: str) -> None:
        self._memory, home = memory, interpreter.home
        functions = [interpreter.symbol(name) or 0 for name in _FUNCTIONS]
        types = [interpreter.symbol(name) or 0 for name in _TYPES]
        if not (home and home.is_x86_64 and home.spare and all(functions) and all(types)):
            raise NoRoom
        # A call reaches only 2 GB, so it goes by way of a jump in the interpreter's own page.
        jump = home.spare.start
        room = max((home.spare[16:], *(image.spare for image in interpreter.system)), key=len)
        slots = {kind + _DEALLOC: self._landing(home, kind + _DEALLOC, jump) for kind in types}
        self._slots = {slot: landing for slot, landing in slots.items() if landing}
        numbers = [number for pair in slots.items() for number in pair]
        body = _LAYOUT.pack(_ROUTINE, *functions, b"caulk_attach", address.encode(), *numbers) + library + b"\0"
        if not self._slots or len(body) > len(room):
            raise NoRoom
        memory.write(room.start, body)
        memory.write(jump, _JUMP + room.start.to_bytes(8, "little"))
        for landing in set(self._slots.values()):
            memory.write(landing, _call(landing, jump))

    def _landing(self, home: Image, slot: int, jump: int) -> int:
        """Where the call goes for that pointer's function, or 0 if it has no padding."""
        function = self._memory.word(slot)
        function += _CALL if (function + _CALL) % 16 == 0 else 0  # a caulk that was killed has left the trap set
        if function % 16 or not function % 256 or not any(function - 16 in span for span in home.code):
            return 0
        before, landing = self._memory.read(function - 16, 16), function - _CALL
        return landing if before.endswith(_call(landing, jump)) or _PADDING.search(before) else 0

    def set(self) -> None:
        earlier: dict[int, int] = {}
        for slot, landing in self._slots.items():
            if any(self._memory.word(other) != value for other, value in earlier.items()):
                break  # it has sprung already, and Python's queue of calls is short
            if self._memory.word(slot) == landing + _CALL:
                self._memory.write(slot, bytes([landing % 256]))
                earlier = earlier or {slot: landing}

    def is_set(self) -> bool:
        return any(self._memory.word(slot) == landing for slot, landing in self._slots.items())

    def unset(self) -> None:
        for slot, landing in self._slots.items():
            if self._memory.word(slot) == landing:
                self._memory.write(slot, bytes([landing % 256 + _CALL]))


def _call(at: int, target: int) -> bytes:
    return b"\xe8" + (target - at - _CALL).to_bytes(4, "little", signed=True)
