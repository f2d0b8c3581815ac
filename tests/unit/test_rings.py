import ast

import pytest

from caulk.supervisor.source.rings import find_rings


@pytest.mark.parametrize(
    "source",
    [
        "if len(items) < size: items.append(None)",
        "if len(items) >= size: items.pop(0)",
        "if size < len(items): del items[0]",
        "while len(items) > size: items.popitem(last=False)",
        "if len(others) > size: others.pop(0); items.pop(0)",
        "if count < size: items.append(x)\nelse: items[random()] = x",
        "if len(items) == size: items = items[1:]",
        "if len(items) > size: heapq.heappop(items)",
        "items[count % size] = x",
        "items[at] = x; at = (at + 1) % size",
        "items[at] = x\nif at == size: at = 0",
        "items = items[-size:]",
        "del items[:-size]",
        "items[:] = items[-size:]",
        "def full(): return len(items) >= size\nif full(): items.pop(0)",
        "full = len(items) >= size\nif not full: items.append(x)",
        "if len(others) > size:\n for column in (others, items): column.pop(0)",
    ],
)
def test_bound_is_found(source):
    assert ("items", "size") in {(ring.container, ast.unparse(ring.capacity)) for ring in find_rings(ast.parse(source))}


@pytest.mark.parametrize(
    "source",
    [
        "size = 100; items.append(x)",
        "if len(items) > size: learn(items); items.append(x)",
        "if len(others) < size: items.append(x)",
        "if step % size == 0: items.append(x)",
        "recent = items[-size:]",
        "if len(buffer.items) > size: items = buffer.items[-size:]",
        "x = items[count % size]",
        "items[step] = x",
    ],
)
def test_no_bound_is_made_up(source):
    assert find_rings(ast.parse(source)) == []


def test_bound_on_an_attribute_holds_for_its_class_and_subclasses_only():
    source = "class Ring:\n def add(self): del self.items[:-9]\nclass Child(Ring): pass\nclass Log: pass"
    assert [ring.owners for ring in find_rings(ast.parse(source))] == [{"Ring", "Child"}]
