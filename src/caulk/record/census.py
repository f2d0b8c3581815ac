"""One census of one process, as native/census/emit.c writes it and the record stores it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

# Edges: how a node hangs from its parent.
MODULE, FRAME, UNNAMED, GARBAGE = "M", "F", "U", "G"  # roots
ATTRIBUTE, LOCAL, CLOSURE, DEFAULT, KEY, INDEX = ".", "l", "c", "d", "k", "i"
ITEMS, KEYS, INSIDE, OTHERS = "*", "K", "<", "?"
AMONG_MANY = (ITEMS, KEYS, OTHERS)  # many objects share the node

# The names of two MODULE roots that are no modules, as in native/census/roots.c.
OUTPUT_HISTORY, LAST_TRACEBACK = "IPython's output history", "the last traceback"

# Roles: what a sampled block is to its holder.
OWN = "o"  # the object, or its data
RECYCLED = "r"  # likewise, but from a free list, so the line may be an earlier object's
STORAGE = "s"  # a container's own table
GRAPH = "g"  # part of a tensor's autograd graph; these blocks are listed as unheld too
UNHELD_PYTHON, UNHELD_NATIVE = "p", "n"

# Stacks that have no places.
FRAMELESS, IMPORTING = 0, 1

# What a stack may have run in, as bits; Census.occasions counts them in this order.
OCCASIONS = {"reset": 1, "render": 2, "evaluation": 4}

# Triggers of censuses taken for a question of their own, which no trend uses.
BEFORE_COLLECT, AT_END = "collect", "end"
ONE_OFF_TRIGGERS = (BEFORE_COLLECT, AT_END)

# When an eviction happens: once something has reached a limit, or at each episode's or rollout's end.
AT_A_SIZE, EACH_ROUND = "size", "round"

# What a line does to a holder, the surest first: it adds items, gives it a value made from the old one, gives it some
# other value, or calls one of its methods. DEFINES is no line: it tells whose class has it as an attribute.
ADDS, UPDATES, SETS, CALLS, DEFINES = "adds", "updates", "sets", "calls", "defines"

DESCRIPTOR, THREAD, SEGMENT = "d", "t", "s"


class Node(NamedTuple):
    """All the objects at one holder path. Figures leave out the node's children."""

    parent: int  # counted from 1; 0 for a root
    edge: str
    name: str
    type: str
    detail: str  # dtype and shape of its largest array
    opaque_type: str
    library: int  # under a library's module or frame
    carrier: int  # a tensor that hands a long autograd chain on
    address: int
    bytes: int  # resident
    reserved: int  # allocated, but never written
    pinned: int  # the part of `bytes` that only views of other parts keep alive
    objects: int
    items: int
    occupied: int  # objects that have items
    capacity: int  # 0 if unknown
    graphs: int  # tensors with a grad_fn
    graph_nodes: int
    opaque: int  # extension objects whose memory the census cannot size
    envs: int = 0  # that are not closed
    handles: int = 0  # files, sockets, threads, processes and segments, open or not
    closed: int = 0  # envs and collectors
    closed_by: int = 0  # a stack


class Blocks(NamedTuple):
    """The sampler's estimate for one stack, holder and role."""

    node: int  # 0 if unheld
    stack: int
    role: str
    bytes: int
    large_blocks: int
    data: int = 0  # the arrays' data that these objects stand for, where its own samples are missing or recycled


class Young(NamedTuple):
    """The part of a stack's and holder's sampled bytes that was allocated since the process's census before."""

    node: int  # 0 if unheld
    stack: int
    bytes: int


GAUGED = "packed"  # the `detail` of an object whose items and capacity say how full all that it holds is


class Place(NamedTuple):
    file: str
    line: int
    function: str
    user: int


class NativeFrame(NamedTuple):
    """A call in compiled code."""

    object: str  # the shared object's full path
    symbol: str  # demangled, without parameters; "" if unknown
    offset: int  # from the symbol, or else the address in the file
    is_near: bool = False  # the address lies past the symbol's end, in a function whose own name was stripped


class NativeBlocks(NamedTuple):
    """The unheld bytes from one Python stack and one native stack. Only blocks sampled during a chase have one."""

    stack: int
    bytes: int
    frames: tuple[NativeFrame, ...]  # innermost first, from the allocator's caller to the interpreter


class Alias(NamedTuple):
    """An estimate of how many objects are charged to one node and also referred to by another."""

    referrer: int
    node: int
    objects: int


class Closer(NamedTuple):
    """An edge from a node of garbage back to the object at which its path starts."""

    node: int
    edge: str
    name: str
    times: int


class Opening(NamedTuple):
    """The descriptors, threads or /dev/shm segments from one stack that are still there."""

    what: str
    stack: int
    number: int
    bytes: int


class Repeats(NamedTuple):
    """What a few rows of one array, or of the arrays at one node, showed. A plane is about one frame."""

    node: int
    row_bytes: int
    planes: int  # in a row
    needed: int  # the planes that repeat neither each other nor an earlier array's
    item_size: int
    holds_bytes: bool  # its floats are byte values
    original: int  # the node of another array that it repeats, or 0


class Spent(NamedTuple):
    """A variable that fed statistics, and that no code can read again."""

    node: int
    bytes: int  # that nothing else refers to
    file: str
    line: int
    function: str


class Eviction(NamedTuple):
    """Code that the program reaches, and that takes items out of a container whose capacity could not be read."""

    node: int
    when: str  # AT_A_SIZE or EACH_ROUND
    limit: int  # the number that the code compares with, in a unit that is not known; 0 if that is not known either
    file: str
    line: int
    used: int = 0  # of the limit, where the code counts what the census counts too


class Store(NamedTuple):
    """A line that, by the source, puts something into a node that has grown or that is a part of a cycle."""

    node: int
    attribute: str  # of the node's objects, if the line sets that and not the node itself
    how: str  # ADDS, UPDATES, SETS, CALLS or DEFINES
    file: str
    line: int
    function: str
    user: int

    @property
    def place(self) -> Place:
        return Place(self.file, self.line, self.function, self.user)


class Recursion(NamedTuple):
    """Nested functions in the garbage whose closures lead back to them, so that they are cycles."""

    file: str
    line: int
    function: str  # qualified
    user: int
    keeps: str  # the type of something else that they close over
    objects: int  # of that type
    # The user's likeliest call that makes such a function, if it is a library's.
    call_file: str = ""
    call_line: int = 0
    call_function: str = ""
    is_its_attribute: int = 0  # of what it keeps; otherwise it calls itself

    @property
    def place(self) -> Place:
        return Place(self.file, self.line, self.function.rpartition(".")[2], self.user)

    @property
    def call(self) -> Place | None:
        return Place(self.call_file, self.call_line, self.call_function, 1) if self.call_line else None


@dataclass(frozen=True)
class Pool:
    """What one framework has on one GPU. A figure that it does not give is None."""

    framework: str  # "torch" or "jax"
    ordinal: int  # in this process
    uuid: str | None
    name: str | None
    total: int | None  # the card's size
    limit: int | None  # the framework's own
    pool: int | None
    in_use: int
    peak: int
    peak_stack: int  # 0 if unknown
    held: list[list[int]]  # node, bytes, and the part of those that is pinned
    blocks: list[Blocks]
    # Not in every record of format 3.
    rounding: int | None = None  # the part of in_use that no array asked for and no holder is charged; None if unknown
    has_statistics: bool = True  # otherwise in_use and peak are only the sum of the arrays that have a holder

    @property
    def taken(self) -> int:
        """The bytes by which its growth is judged.

        JAX takes its pool in a few large pieces whatever it needs, so there the bytes in use are what grows.
        """
        return self.pool if self.framework == "torch" and self.pool is not None else self.in_use

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Pool":
        return cls(**{**data, "blocks": [Blocks(*row) for row in data["blocks"]]})


@dataclass(frozen=True)
class Census:
    time: float  # seconds since the run began
    trigger: str  # "step", "update", "time", or one of ONE_OFF_TRIGGERS
    steps: int  # of the whole run, as are the episodes
    episodes: int
    updates: int
    resident: int  # anonymous, shared and swapped bytes
    malloc_free: int  # -1 if unknown
    arena_free: int  # right but for a constant
    sees_malloc: bool
    minor_bytes: int  # in modules too small for a node
    nodes: list[Node]
    blocks: list[Blocks]
    aliases: list[Alias]
    closers: list[Closer]
    stacks: dict[int, list[Place]]  # the innermost frame, that of each other package on the way, then the user's
    # Since format 2.
    occasions: list[int] = field(default_factory=lambda: [0] * len(OCCASIONS))  # of this process
    stack_occasions: dict[int, int] = field(default_factory=dict)
    openings: list[Opening] = field(default_factory=list)
    repeats: list[Repeats] = field(default_factory=list)  # rows are read only in some censuses
    spent: list[Spent] = field(default_factory=list)
    in_use: list[int] = field(default_factory=list)  # nodes of closed objects that the running loop still reads
    pools: list[Pool] = field(default_factory=list)
    # Not in every record of format 3.
    keys: list[str] = field(default_factory=list)  # names of attributes that the program made as it ran
    evictions: list[Eviction] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)  # each node's likeliest first
    recursions: list[Recursion] = field(default_factory=list)
    young: list[Young] | None = None  # None if not known
    set_up_compiles: int = 0  # so far: each function's first two from each line
    evaluation_steps: int = 0  # of this process, as is own_steps
    own_steps: int = 0
    # The value of own_steps when the oldest env that stepped since the census before took its first step.
    envs_since: int = 0
    kernels: dict[int, int] = field(default_factory=dict)  # by stack: how many of oneDNN's are alive
    native_blocks: list[NativeBlocks] = field(default_factory=list)
    sees_pages: bool = True  # false if the kernel would not say which pages of some large arrays are resident

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Census":
        return cls(
            **{name: data[name] for name in ("time", "trigger", "steps", "episodes", "updates", "resident")},
            malloc_free=data["malloc_free"],
            arena_free=data["arena_free"],
            sees_malloc=bool(data["sees_malloc"]),
            sees_pages=bool(data.get("sees_pages", True)),
            minor_bytes=data["minor_bytes"],
            nodes=[Node(*row) for row in data["nodes"]],
            blocks=[Blocks(*row) for row in data["samples"]],
            aliases=[Alias(*row) for row in data["aliases"]],
            closers=[Closer(*row) for row in data["closers"]],
            stacks={int(key): [Place(*row) for row in rows] for key, rows in data["stacks"].items()},
            occasions=data.get("occasions", [0] * len(OCCASIONS)),
            stack_occasions={int(key): bits for key, bits in data.get("stack_occasions", {}).items()},
            openings=[Opening(*row) for row in data.get("openings", ())],
            repeats=[Repeats(*row) for row in data.get("repeats", ())],
            spent=[Spent(*row) for row in data.get("spent", ())],
            in_use=data.get("in_use", []),
            pools=[Pool.from_json(pool) for pool in data.get("pools", ())],
            keys=data.get("keys", []),
            evictions=[Eviction(*row) for row in data.get("evictions", ())],
            stores=[Store(*row) for row in data.get("stores", ())],
            recursions=[Recursion(*row) for row in data.get("recursions", ())],
            young=[Young(*row) for row in data["young"]] if "young" in data else None,
            set_up_compiles=data.get("set_up_compiles", 0),
            evaluation_steps=data.get("evaluation_steps", 0),
            own_steps=data.get("own_steps", 0),
            envs_since=data.get("envs_since", 0),
            kernels={int(stack): count for stack, count in data.get("kernels", {}).items()},
            native_blocks=[
                NativeBlocks(stack, size, tuple(NativeFrame(*frame) for frame in frames))
                for stack, size, frames in data.get("native_blocks", ())
            ],
        )
