"""Random heaps, and a slow census of them that asks Python for every size. Run with seeds, it compares the two."""

import collections
import gc
import json
import random
import sys
import types

import numpy as np

from caulk.native import _core
from caulk.probe import heap_query
from caulk.record.census import GARBAGE, MODULE, Node


class Pair:
    __slots__ = ("left", "right")


def leaf(chance, made):
    """Never a value that the interpreter shares."""
    arrays = [one for one in made[-30:] if type(one) is np.ndarray]
    if arrays and chance.random() < 0.3:
        return chance.choice(arrays)[chance.randrange(3) :: chance.choice([1, 2, -1])]
    length = chance.choice([2, 9, 30, 500, 9000])
    makers = [
        chance.random,
        lambda: chance.getrandbits(40 + length) | 1 << 40,
        lambda: chance.randbytes(length),
        lambda: chance.choice("aé語") * length,
        lambda: np.ones(length, chance.choice(["u1", "f4", "f8"])),
    ]
    return chance.choice(makers)()


def container(chance, items):
    pair = Pair()
    pair.left, pair.right = items[0], items[-1]
    fields = {f"field_{index}": item for index, item in enumerate(items)}
    hashable = {item for item in items if type(item) in (float, int, bytes, str)}
    plain = [list(items), tuple(items), collections.deque(items), fields, hashable, pair]
    return chance.choice([*plain, {chance.random(): item for item in items}, types.CellType(items[0])])


def random_heap(chance):
    """A graph with sharing, views and cycles."""
    made = [leaf(chance, [])]
    for _ in range(chance.choice([5, 50, 400])):
        count = chance.choice([1, 2, 3, 3, 13, 70, 300])
        items = [chance.choice(made) if chance.random() < 2 / count else leaf(chance, made) for _ in range(count)]
        made += [*items[:2], container(chance, items)]
    for one in made:
        if type(one) is list and chance.random() < 0.5:
            one.append(chance.choice(made))
    return [bytes(5000), *chance.sample(made, len(made) // 8), made[-1]]


def block(size):
    """As the allocators round it."""
    return -(-(size + 8 * (size > 512)) // 16) * 16


def own_bytes(one):
    if type(one) is np.ndarray:
        return block(np.ndarray.__basicsize__) + block(16 * one.ndim + 8)
    if type(one) not in (list, dict, set, collections.deque):
        return block(sys.getsizeof(one))
    head = type(one).__basicsize__ + 16
    rest = sys.getsizeof(one) - head
    return block(head) + (rest // 528 * block(528) if type(one) is collections.deque else block(rest))


def reference(roots):
    """The least and the most bytes: the census may leave out the header of an array that only views refer to."""
    seen, waiting = {}, list(roots)
    while waiting:
        if id(one := waiting.pop()) not in seen and not isinstance(one, type):
            seen[id(one)] = one
            waiting += [*one, *one.values()] if type(one) is dict else gc.get_referents(one)
    arrays = [one if one.base is None else one.base for one in seen.values() if type(one) is np.ndarray]
    owners = {id(array): array for array in arrays}
    least = sum(map(own_bytes, seen.values())) + sum(block(array.nbytes) for array in owners.values())
    return least, least + sum(own_bytes(array) for key, array in owners.items() if key not in seen)


def census():
    """Each node, with the bytes of it and all below it."""
    with open(_core.write_census(), "rb") as file:
        file.seek(0)
        nodes = [Node(*row) for row in json.load(file)["nodes"]]
    totals = [0, *(node.bytes for node in nodes)]
    for number in range(len(nodes), 0, -1):
        totals[nodes[number - 1].parent] += totals[number]
    return nodes, totals[1:]


def lose(chance):
    """Garbage, in which one object has more referrers than a byte can count."""
    heap = random_heap(chance)
    gc.collect()  # the parts that were not chosen
    heap += [[heap] for _ in range(chance.choice([1, 253, 254, 255, 600]))]
    return reference([heap])


def compare(seed):
    chance = random.Random(seed)
    module = sys.modules["heaps"] = types.ModuleType("heaps")
    module.__file__ = "heaps.py"
    vars(module).update({f"heap_{index}": random_heap(chance) for index in range(3)})
    heap_query.prepare()
    gc.collect()
    expected = {name: reference([heap]) for name, heap in vars(module).items() if name.startswith("heap_")}
    lost = lose(chance)
    nodes, totals = census()
    root = 1 + [(node.edge, node.name) for node in nodes].index((MODULE, "heaps"))
    found = {node.name: total for node, total in zip(nodes, totals, strict=True) if node.parent == root}
    found["garbage"] = sum(total for node, total in zip(nodes, totals, strict=True) if node.edge == GARBAGE)
    for name, (least, most) in {**expected, "garbage": lost}.items():
        assert least <= found[name] <= most, (seed, name, least, found[name], most)
    return len(expected) + 1


if __name__ == "__main__":
    gc.disable()
    print(sum(map(compare, range(int(sys.argv[1])))))
