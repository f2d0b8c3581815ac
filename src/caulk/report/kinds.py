"""What each kind of finding means, for a reader who has not seen its name before."""

from caulk.diagnosis.verdict import NOTE, Finding

_OF_GROWTH = {
    "retained": "More and more objects stay alive, because something still refers to them.",
    "autograd": "Tensors are kept together with their autograd graphs.",
    "view": "Small slices are kept, and each keeps alive the whole array that it was cut from.",
    "cycle": "Objects refer to each other, so only the garbage collector can free them.",
    "native": "Compiled code (C, C++ or CUDA) keeps more and more memory.",
    "fragmentation": "Freed memory is stuck in gaps between live blocks, and is not given back.",
    "recompile": "A function is compiled again and again, and the compiled versions are kept.",
    "handles": "Something is opened or started, and is then not closed and dropped.",
    "copy-on-write": "Forked workers are making their own copies of their parent's memory.",
    "unattributed": "Memory grows, and caulk could not see what allocates it.",
}
_OF_WASTE = {
    "filling": "A buffer needs more memory to fill up than the run can have.",
    "redundant": "A buffer takes more memory than its contents need.",
    "spike": "Memory jumps for a moment, which can kill a run that otherwise fits.",
    "unreleased": "Memory that the program has finished with is still held.",
    "late-setting": "A memory setting does not do what it was set for.",
    "wasted-cleanup": "A call that is meant to free memory costs time and gains little.",
    "preallocation": "JAX reserved much more of the GPU than it uses.",
}


def meaning(finding: Finding) -> str:
    """One sentence on the finding's kind. Empty for a note on what would be waste, whose evidence says it all."""
    if finding.kind in _OF_GROWTH:
        return _OF_GROWTH[finding.kind]
    return "" if finding.severity == NOTE else _OF_WASTE[finding.kind]
