"""The line to edit, which is seldom the one that allocates."""

import textwrap

import pytest

HEADER = "import collections, gc, queue\nimport numpy as np\nfrom pace import paced\n"
LOOP = "for step in paced():\n    frame = np.ones(2500)\n"
LINK = "kept = None\nclass Link:\n    def __init__(self, before, frame): self.before, self.frame = before, frame\n"
TORCH = "import torch\nfrom pace import paced\nnet = torch.nn.Linear(4, 1000)\n"


def stored_at(project, source):
    """The marked line must be the finding's. Returns whether that is only likely."""
    [line] = [number for number, text in enumerate(source.split("\n"), 1) if text.endswith("# here")]
    finding = project.judge(source)["findings"][0]
    assert finding["stored_at"] and finding["stored_at"]["line"] == line, project.done.stderr
    assert finding["stored_at"]["source"].endswith("# here") and finding["library"] is None
    return finding["stored_at"]["likely"]


@pytest.mark.parametrize(
    "setup, body",
    [
        ("kept = []", "kept.append(frame)  # here"),
        ("kept = {}", "kept[step] = frame  # here"),
        ("kept = []", "kept += [frame]  # here"),
        ("kept = collections.defaultdict(list)", "kept[step % 3].append(frame)  # here"),
        ("kept = {'frames': [], 'steps': []}", "kept['steps'].append(1)\nkept['frames'].append(frame)  # here"),
        ("kept = np.zeros(0)", "kept = np.concatenate([kept, frame])  # here"),
        (LINK, "link = Link(kept, frame)\nkept = link  # here\ndel link"),
        ("kept = np.zeros((10_000, 2500))", "kept[step] = frame  # here"),
        ("kept = []\nkept.append(None)\ndef keep(into, item):\n    into.append(item)  # here", "keep(kept, frame)"),
        (
            "class Other:\n    def add(self, x):\n        self.rows.append(x)\n"
            "class Log:\n    def __init__(self):\n        self.rows = []\n"
            "    def add(self, x):\n        self.rows.append(x)  # here\nlog = Log()",
            "log.add(frame)",
        ),
    ],
)
def test_the_one_line_that_stores_is_sure(project, setup, body):
    assert not stored_at(project, f"{HEADER}{setup}\n{LOOP}{textwrap.indent(body, '    ')}")


def test_it_is_shown_first(project):
    stored_at(project, f"{HEADER}kept = []\n{LOOP}    kept.append(frame)  # here")
    assert "Stored at     train.py:7   kept.append(frame)  # here\n   Allocated at  train.py:6" in project.done.stderr


def test_one_of_two_lines_is_only_likely(project):
    body = "    if step >= 0:\n        kept = Link(kept, frame)  # here\n    else:\n        kept = Link(kept, None)"
    assert stored_at(project, f"{HEADER}{LINK}{LOOP}{body}")
    assert "train.py:10 (likely)" in project.done.stderr


def test_call_on_a_container_of_the_standard_library(project):
    stored_at(project, f"{HEADER}kept = queue.Queue()\n{LOOP}    kept.put(frame)  # here")


@pytest.mark.parametrize(
    "node, body",
    [
        ("self.frame, self.callback = frame, None", "node = Node(frame)\nnode.callback = node.run  # here"),
        ("self.frame = frame\n        self.callback = self.run  # here", "Node(frame)"),
        ("self.frame, self.peers = frame, []", "node = Node(frame)\nnode.peers.append(node)  # here"),
    ],
)
def test_cycle_has_the_line_that_ties_it(project, node, body):
    setup = f"gc.disable()\nclass Node:\n    def __init__(self, frame):\n        {node}\n    def run(self): pass\n"
    assert not stored_at(project, f"{HEADER}{setup}{LOOP}{textwrap.indent(body, '    ')}")


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "setup, body",
    [
        ("total = 0", "total += loss  # here"),
        ("stats = {'loss': 0}", "stats['loss'] = 0.9 * stats['loss'] + loss  # here"),
        ("losses = []", "losses.append(loss)  # here"),
        ("mean = torch.zeros(3)", "mean.mul_(0.9).add_(loss)  # here"),
        (
            "state = torch.zeros(3)",
            "new = state + loss\nstate = new  # here\ndel new\nif step < 0:\n    state = state.detach()",
        ),
    ],
)
def test_graph_has_the_line_that_keeps_it(project, setup, body):
    loop = "for step in paced(4000):\n    loss = net(torch.ones(4)).tanh().sum()\n"
    stored_at(project, f"{TORCH}{setup}\n{loop}{textwrap.indent(body, '    ')}")


def test_assignment_that_never_replaced_the_buffer_is_not_its_line(project):
    """Both findings are about one object, which was made once. The assignment is in code that this run does not use."""
    report = project.judge("""
        import copy
        import numpy as np
        from pace import paced
        class Buffer:
            def __init__(self):
                self.frames = np.zeros((20_000, 4, 84, 84), np.uint8)
        class Agent:
            def __init__(self):
                self.buffer = Buffer()
        def share(agent, twin):
            twin.buffer = copy.deepcopy(agent.buffer)
        agent, random = Agent(), np.random.default_rng(0)
        stack = random.integers(0, 255, (4, 84, 84), np.uint8)
        for step in paced():
            stack = np.concatenate([stack[1:], random.integers(0, 255, (1, 84, 84), np.uint8)])
            np.copyto(agent.buffer.frames[step], stack)
    """)
    assert {finding["kind"] for finding in report["findings"]} == {"redundant", "filling"}, project.done.stderr
    assert [finding["stored_at"] for finding in report["findings"]] == [None, None]
    assert all("np.zeros" in finding["site"]["source"] for finding in report["findings"])
