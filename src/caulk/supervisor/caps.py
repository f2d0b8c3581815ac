"""What a verdict must say once a probe's table is full. The order is that of `enum cap` in native/sampler/sampler.h."""

_TEXTS = (
    "A process had so many live blocks that fewer of those under 2 MB were tracked, so the line of a small leak may "
    "be missing.",
    "A process had more than 16,384 mappings of its own at once, so the lines of the rest are missing.",
    "A process allocated from more than 65,536 call stacks, so the lines of later ones are missing.",
    "A process had more than 32,768 names of files and functions, so the lines in later ones are missing.",
    "A process had more than 200,000 reference paths, so some containers are named only by what leads to them.",
    "A process had more than 2,500 large containers, so some of 128 kB or more were counted with their owners.",
    "A process had more than 16,384 numbers that could be capacities, so a bounded buffer may read as a leak.",
    "A process had more than 65,536 file descriptors or 4,096 segments in /dev/shm, so the lines of the rest are "
    "missing.",
)


def told_by(bits: int) -> list[str]:
    return [text for place, text in enumerate(_TEXTS) if bits >> place & 1]
