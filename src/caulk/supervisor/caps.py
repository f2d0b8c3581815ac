"""What a verdict must say once a probe's table is full. The order is that of `enum cap` in native/sampler/sampler.h."""

_TEXTS = (
    "A process had so many live blocks that those of under 2 MB were thinned, so a small leak may have no line.",
    "A process had more than 16,384 mappings of its own at once, so the rest have no line.",
    "A process allocated from more than 65,536 call stacks, so those that came later have no line.",
    "A process had more than 32,768 names of files and functions, so memory from later ones has no line.",
    "A process had more than 200,000 holder paths, so some holders are named only by what leads to them.",
    "A process had more than 2,500 large holders, so some of 128 kB or more were counted with their owners.",
    "A process had more than 16,384 numbers that could be capacities, so a bounded buffer may read as a leak.",
    "A process had more than 65,536 descriptors or 4,096 segments in /dev/shm, so the rest have no line.",
)


def told_by(bits: int) -> list[str]:
    return [text for place, text in enumerate(_TEXTS) if bits >> place & 1]
