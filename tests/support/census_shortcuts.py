"""Heaps that take the walk's short cuts, and what a census must say of each. It prints the checks that passed."""

import collections
import ctypes
import gc
import json
import random
import sys
import types

import numpy as np

from caulk.native import _core
from caulk.probe import heap_query
from caulk.record.census import Node

COUNT = 30_000  # enough to span many chunks of the visited set


class Step:
    def __init__(self, index, other=None):
        self.index, self.reward, self.other = index + 1000, index / 7, other


def census(**variables):
    """The whole census, and its nodes by path, with these as the variables of a module called `heaps`."""
    module = sys.modules["heaps"] = types.ModuleType("heaps")
    vars(module).update(variables, __file__="heaps.py")
    with open(_core.write_census(), "rb") as file:
        file.seek(0)
        whole = json.load(file)
    paths = [""]
    for node in (nodes := [Node(*row) for row in whole["nodes"]]):
        paths.append(paths[node.parent] + node.edge + node.name)
    return whole, dict(zip(paths[1:], nodes, strict=True))


def below(nodes, path):
    """What was counted at a path and under it. The container's own bytes are left out: whole pages may be charged."""
    inner = {name[len(path) :]: node for name, node in nodes.items() if name.startswith(path + "*")}
    return {name: (node.objects, node.items, node.bytes) for name, node in inner.items()}


def tuples_of_atoms_have_pythons_sizes():
    items = [(index / 7, 10**20 + index, f"{index}é") for index in range(COUNT)]
    size = sum(-(-sys.getsizeof(part) // 16) * 16 for item in items for part in (item, *item))
    assert below(census(items=items)[1], "Mheaps.items") == {"*": (COUNT, 3 * COUNT, size)}


def the_order_of_items_in_memory_changes_nothing():
    makers = [lambda index: (index / 7, [index / 9]), lambda index: {"reward": index / 7, "seen": [index / 9]}]
    for make in (*makers, lambda index: Step(index, [index / 9]), lambda index: np.zeros(4)):
        items = [make(index) for index in range(COUNT)]
        in_order = below(census(items=items)[1], "Mheaps.items")
        random.Random(0).shuffle(items)
        assert below(census(items=items)[1], "Mheaps.items") == in_order
        assert {objects for objects, _, _ in in_order.values()} == {COUNT}
        assert below(census(items=collections.deque(items))[1], "Mheaps.items") == in_order


def long_shuffled_containers_count_as_they_do_in_order():
    inner = [(index / 3,) for index in range(4 * COUNT)]
    items = [(index / 7, 10**20 + index) for index in range(4 * COUNT)]
    items += [*items[::100], *[None, int, 7] * 1000, inner]
    in_order = below(census(items=items)[1], "Mheaps.items")
    assert max(objects for objects, _, _ in in_order.values()) >= 4 * COUNT
    random.Random(0).shuffle(inner)
    random.Random(1).shuffle(items)
    items.append(items.pop(next(index for index, item in enumerate(items) if item is inner)))
    for container in items, collections.deque(items):
        assert below(census(items=container)[1], "Mheaps.items") == in_order


def deleted_entries_are_skipped_in_dicts_of_each_width():
    for count in 200, 1000, 100_000:  # an index of one, two and four bytes
        for make_key in float, "key {}".format:
            table = {make_key(index): bytes(100) for index in range(count)}
            for index in range(0, count, 4):
                del table[make_key(index)]
            left = count * 3 // 4
            assert below(census(table=table)[1], "Mheaps.table") == {"*": (left, 0, 144 * left)}


def more_types_and_names_than_are_remembered_keep_their_own_nodes():
    owner = types.SimpleNamespace(**{f"field{index}": type(f"Kind{index}", (), {})() for index in range(700)})
    for index, value in enumerate(vars(owner).values()):
        value.data = bytes(4096 + 16 * index)
    nodes = census(owner=owner)[1]
    for index in range(700):
        assert nodes[f"Mheaps.owner.field{index}"].type == f"Kind{index}"
        assert nodes[f"Mheaps.owner.field{index}.data"].bytes == 4144 + 16 * index


def a_key_at_an_earlier_keys_address_is_read_anew():
    for letters, path in [("ab", "kab"), ("a-", "*"), ("cd", "kcd")]:
        record = {"".join(letters): bytes(9000)}
        assert f"Mheaps.record{path}" in census(record=record)[1]
        record.clear()


def each_cycle_is_counted_at_the_edge_that_closes_it():
    gc.collect()
    for index in range(COUNT):
        step = Step(index)
        step.other = step
    del step
    whole, nodes = census()
    assert nodes["G<Step"].objects == COUNT
    assert [count for _, edge, name, count in whole["closers"] if edge + name == ".other"] == [COUNT]


def one_reference_from_c_among_many_keeps_a_cycle_alive():
    for referrers in 1, 252, 253, 254, 255, 600:
        gc.collect()
        step = Step(0, [bytes(50_000)])
        step.other += [step] * referrers
        address = ctypes.c_void_p(id(step))
        ctypes.pythonapi.Py_IncRef(address)
        del step
        assert {path[0] for path in census()[1] if "<Step" in path} == {"U"}, referrers
        ctypes.pythonapi.Py_DecRef(address)
        assert {path[0] for path in census()[1] if "<Step" in path} == {"G"}, referrers


if __name__ == "__main__":
    gc.disable()
    heap_query.prepare()
    for check in (
        tuples_of_atoms_have_pythons_sizes,
        the_order_of_items_in_memory_changes_nothing,
        long_shuffled_containers_count_as_they_do_in_order,
        deleted_entries_are_skipped_in_dicts_of_each_width,
        more_types_and_names_than_are_remembered_keep_their_own_nodes,
        a_key_at_an_earlier_keys_address_is_read_anew,
        each_cycle_is_counted_at_the_edge_that_closes_it,
        one_reference_from_c_among_many_keeps_a_cycle_alive,
    ):
        check()
        print(check.__name__)
