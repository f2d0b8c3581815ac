from collections.abc import Callable
from typing import Any

tables: dict[str, dict[str, Any]]
"""What the census and the clock know of each library; see probe/libraries."""

class Counter:
    """Stands in a class's dict in place of `function`, and counts its outermost calls."""

    def __init__(self, function: Callable[..., Any], role: int, reader: Callable[..., Any] | None) -> None: ...

def load(library: str, library_prefixes: tuple[str, ...]) -> None:
    """Finds the sampler, which every walk needs. A second call does nothing."""

def start(address: str) -> None:
    """Greets the supervisor at `address`, arms the sampler, and starts the schedule of censuses.

    With an empty address it only arms the sampler, for a trial, and `is_running` stays false.
    """

def start_afresh() -> None:
    """Takes censuses as often as in a new run."""

def flush() -> None:
    """Has the supervisor write what it knows."""

def thawing_callback(state: dict[str, Any]) -> Callable[[str, dict[str, int]], None]:
    """For gc.callbacks; remedy/freezer.py has the state."""

def write_census() -> int:
    """Returns the descriptor of a memory file with a whole census."""

def seek(
    sought: tuple[int, ...], later: tuple[int, ...], shut: tuple[int, ...], arrays: bool, this_thread: bool
) -> tuple[list[tuple[int, Any, int, int]], dict[int, Any]]:
    """Each reference to the `sought` addresses, and with `arrays` the first to each array.

    Variables that name the `later` ones are followed last, and the `shut` ones are not entered. A hit is (address, the
    array or None, node, whether through such a variable).
    A node is (parent, edge, name, type, library, objects, items).
    """

def address_of(exporter: object) -> int:
    """Of its buffer; 0 if it gives none."""

def stop() -> None: ...
def restart_in_child() -> None: ...
def tell(message: str) -> None: ...
def stack_number() -> int: ...
def event(kind: str, stack: int, facts: str) -> None:
    """`facts` is a JSON object."""

def out_of_descriptors() -> None: ...
def is_running() -> bool: ...
def census_aside(trigger: str) -> None:
    """A whole census now, which no trend will use."""

def call_at_steps(callback: Callable[[], float]) -> None:
    """At a step, or at an update if there are no steps. It returns the seconds until it is to be called again."""

def pulse() -> None:
    """A census by the clock on this thread, if one is due. Otherwise only the main thread takes those."""

def call_later(pulses: int, callback: Callable[[], None]) -> None:
    """After this many steps and updates, in place of any call that is waiting."""

def is_user_file(file: str) -> bool: ...
def locals_of(function: str) -> dict[str, Any]:
    """The variables of the innermost running function of that name; empty if there is none."""

def watch_collections(gc: Any) -> None: ...
def ledger() -> bytes:
    """What the supervisor last posted. It posts only once this has been called."""

def trial_begin(fd: int) -> None:
    """From now on each message is appended to this file too, as a line."""

def trial_end() -> bool:
    """Whether the descriptor is still that file's."""

def trial_call_at(pulses: int, callback: Callable[[], None]) -> None:
    """Once, when the trial's steps and updates add up to this."""

def trial_counts() -> tuple[int, int, int]:
    """Steps, episodes and updates since the trial began."""

def trial_note(line: str) -> None: ...
def trial_census() -> None:
    """Appends a whole census to the trial's file."""

def trial_sample_finely() -> None:
    """Until the trial ends, so that a few hundred small objects have a line."""

def malloc_in_use() -> int:
    """By glibc's own count, which is exact; 0 before glibc 2.33."""

def malloc_trim() -> None: ...
def near_limit() -> bool: ...
def step(count: int) -> None: ...
def update(optimizer: object) -> None: ...
