from collections.abc import Callable
from types import CodeType
from typing import Any

tables: dict[str, dict[str, Any]]
"""What the census and the clock know of each library; see probe/libraries."""

def count_calls(function: object, role: int) -> None:
    """Has the step clock intercept a Python function in place. Anything else is left alone."""

def add_family(base: type, result: int, reader: Callable[..., Any] | None) -> None:
    """Says what `step` returns for the envs that derive from `base`."""

def end_round() -> None:
    """Has the next step of any optimizer begin an update."""

def with_listener(function: Callable[..., Any], listener: Callable[..., None]) -> Callable[..., Any]:
    """The function itself, or a built-in's stand-in. It now calls `listener` each time that it returns."""

def mend_type_test(test: Callable[[object, Any], bool]) -> None:
    """Has `test(value, types)` take an intercepted function for a plain one, on Python 3.11 too."""

def is_programs_error(error: BaseException | None) -> bool:
    """Whether it only surfaced in the probe's code, from a signal handler or from another thread."""

def force_censuses(growth: float) -> None:
    """For tests: a whole census at every step and update, and at sampled allocations.

    Each gap between those allocations is `growth` times the one before. 0 restores the schedule.
    """

def set_torch_layout(packed: bytes) -> None:
    """Tells the census where a tensor's fields lie, as a `struct torch_layout` of census/torch_layout.h."""

def sample_device_blocks() -> bool:
    """Starts sampling the blocks of torch's CUDA allocator. False if its calls cannot be redirected."""

def read_flags(tensor: object) -> tuple[int, int] | None:
    """The length of a tensor's first axis and, on the host, how many of its flags are set. None for anything else."""

def peek(address: int, size: int) -> bytes:
    """Copies memory, and raises OSError if it is not there."""

def load(library: str, library_prefixes: tuple[str, ...]) -> None:
    """Finds the sampler, which every walk needs. A second call does nothing."""

def start(address: str) -> None:
    """Greets the supervisor at `address`, arms the sampler, and starts the schedule of censuses.

    With an empty address it only arms the sampler, for a leak test, and `is_running` stays false.
    """

def start_afresh() -> None:
    """Takes censuses as often as in a new run."""

def flush() -> None:
    """Has the supervisor write what it knows."""

def thawing_callback(state: dict[str, Any]) -> Callable[[str, dict[str, int]], None]:
    """An entry for gc.callbacks that unfreezes before a full collection. remedy/governor/freezer.py has the state."""

def write_census() -> int:
    """Returns the descriptor of a memory file with a whole census."""

def find_retainers(
    sought: tuple[int, ...], later: tuple[int, ...], shut: tuple[int, ...], arrays: bool, this_thread: bool
) -> tuple[list[tuple[int, Any, int, int]], dict[int, Any]]:
    """Each reference to the `sought` addresses, and with `arrays` the first to each array.

    Variables that name the `later` ones are followed last, and the `shut` ones are not entered. A hit is (address, the
    array or None, node, whether through such a variable).
    A node is (parent, edge, name, type, library, objects, items).
    """

def address_of(exporter: object) -> int:
    """The address of an object's buffer; 0 if it gives none."""

def begin_attach(with_journal: bool) -> None:
    """Hooks malloc, just before `start`. With a journal, the hooks that are put in from now on come off at `leave`."""

def is_attached() -> bool: ...
def leave() -> None:
    """Ends an attach, if there is one."""

def swap(owner: Any, name: str, value: Any) -> None:
    """Sets an attribute of a module or a class, in a way that `leave` undoes."""

def resume_hooks() -> bool:
    """Puts back the hooks that `leave` took off, and says whether it had."""

def hooks_are_off() -> bool: ...
def stop() -> None: ...
def restart_in_child() -> None: ...
def tell(message: str) -> None: ...
def stack_number() -> int: ...
def stack_number_of(codes: list[CodeType], offsets: list[int]) -> int:
    """The number of the stack that is at these bytecode offsets, innermost first."""

def event(kind: str, stack: int, facts: str) -> None:
    """Sends an event to the supervisor. `facts` is a JSON object."""

def out_of_descriptors() -> None: ...
def is_running() -> bool: ...
def one_off_census(trigger: str) -> None:
    """Takes a whole census now, which no trend will use."""

def call_at_steps(callback: Callable[[bool], float]) -> None:
    """Calls back at a step, or at an update if there are no steps, or at an allocation if there are neither.

    The callback is told whether it is one of the first two, and returns the seconds until it is to be called again.
    """

def census_if_due() -> None:
    """Takes a census by the clock on this thread, if one is due. Otherwise only the main thread takes those."""

def call_later(steps_and_updates: int, callback: Callable[[], None]) -> None:
    """Calls back once, after this many steps and updates, in place of any call that is waiting."""

def is_user_file(file: str) -> bool: ...
def locals_of(function: str) -> dict[str, Any]:
    """The variables of the innermost running function of that name; empty if there is none."""

def watch_collections(gc: Any) -> None: ...
def ledger() -> bytes:
    """What the supervisor last posted. It posts only once this has been called."""

def leak_test_begin(fd: int) -> None:
    """Begins a leak test: from now on each message is appended to this file too, as a line."""

def leak_test_end() -> bool:
    """Ends the leak test, and returns whether the descriptor is still that file's."""

def leak_test_call_at(steps_and_updates: int, callback: Callable[[], None]) -> None:
    """Calls back once, when the leak test's steps and updates add up to this."""

def leak_test_counts() -> tuple[int, int, int]:
    """Steps, episodes and updates since the leak test began."""

def leak_test_note(line: str) -> None: ...
def leak_test_census() -> None:
    """Appends a whole census to the leak test's file."""

def leak_test_sample_finely() -> None:
    """Samples more finely until the leak test ends, so that a few hundred small objects have a line."""

def process_bytes(pid: int, /) -> int:
    """Its anonymous, shared and swapped bytes; 0 if they cannot be read."""

def malloc_in_use() -> int:
    """The bytes that malloc has handed out, by glibc's own count, which is exact; 0 under another allocator."""

def malloc_trim() -> None: ...
def near_limit() -> bool: ...
