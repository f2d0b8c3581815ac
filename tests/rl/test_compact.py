"""CompactArray beside a real array, and CompactDeque beside a real deque."""

import copy
import pickle
import random
from collections import deque, namedtuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from interrupts import interrupted_everywhere, with_handler
from replay_tools import GAMES, noise

from caulk.rl import CheckpointError, CompactArray, CompactDeque

Transition = namedtuple("Transition", "state action next_state reward")
SHAPES = [(5, 2, 3, 8, 24), (6, 4, 12, 12), (4, 600)]
FEW = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def stack(time):
    return GAMES["stack first"](time, 0)


def assert_same(got, expected):
    if isinstance(expected, tuple | list | dict):
        assert isinstance(got, type(expected)) and len(got) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(got[key], expected[key])
    else:
        assert type(got) is type(expected)
        got, expected = np.asarray(got), np.asarray(expected)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert got.tolist() == expected.tolist() if got.dtype == object else got.tobytes() == expected.tobytes()


def indices(shape):
    def part(length):
        whole = st.integers(-length - 1, length)
        some = st.lists(st.integers(-length, length - 1), min_size=2, max_size=2)
        mask = arrays.arrays(bool, length)
        return st.one_of(whole, st.slices(length), st.just(slice(None)), some, some.map(np.array), mask)

    mixed = st.integers(1, len(shape)).flatmap(lambda count: st.tuples(*map(part, shape[:count])))
    basic = arrays.basic_indices(shape, allow_newaxis=True, allow_ellipsis=True)
    return st.one_of(part(shape[0]), mixed, basic, arrays.arrays(bool, shape[:2]), st.booleans())


@FEW
@given(st.sampled_from(SHAPES), st.sampled_from(["u1", "f4", ">i2"]), st.data())
def test_an_array_is_indexed_as_numpys(shape, dtype, data):
    real, compact = np.zeros(shape, dtype), CompactArray(shape, dtype)
    real[1:] = compact[1:] = noise(0, real[1:].shape)
    for turn in range(8):
        index = data.draw(indices(shape))
        try:
            expected = real[index]
        except IndexError:
            with pytest.raises(IndexError):
                compact[index]
            continue
        got = compact[index]
        assert_same(got, expected)
        assert not (isinstance(got, np.ndarray) and got.flags.writeable and np.shares_memory(expected, real))
        value = noise(turn, expected.shape[data.draw(st.integers(0, expected.ndim)) :]) / 2
        real[index] = compact[index] = value
        assert_same(np.asarray(compact), real)
    assert_same(np.asarray(pickle.loads(pickle.dumps(compact))), real)


@pytest.mark.parametrize("game", ["stack first", "stack last", "float bytes", "large picture", "stack of stacks"])
@pytest.mark.parametrize("envs", [(), (3,)])
def test_a_ring_is_exact_small_and_stops_growing(game, envs):
    frames = [GAMES[game](time, 0) for time in range(64)]
    real = np.zeros((200, *envs, *frames[0].shape), frames[0].dtype)
    compact, sizes = CompactArray(real.shape, real.dtype), []
    for time in range(800):
        for ahead in 0, 1:  # as with optimize_memory_usage
            row = [frames[(time + ahead + 9 * env) % 64] for env in range(3)]
            real[(time + ahead) % 200] = compact[(time + ahead) % 200] = np.array(row) if envs else row[0]
        sizes.append(compact.nbytes)
    assert_same(compact[:], real)
    assert max(sizes[600:]) < 1.1 * max(sizes[200:400]) and len(pickle.dumps(compact)) < real.nbytes / 5


def test_writes_at_random_places_do_not_grow_for_ever():
    real = noise(0, (300, 600))
    array, items, rng = CompactArray(real.shape, np.uint8), CompactDeque(real, 300), random.Random(0)
    array[:] = real
    for time in range(3000):
        at = rng.randrange(300)
        real[at] = array[at] = items[at] = noise(time, (600,))
    assert_same(array[:], real)
    assert_same(np.array(list(items)), real)
    assert max(array.nbytes, items.nbytes) < 3 * real.nbytes


@pytest.mark.parametrize(
    "use",
    [
        *("a[0][0] = 1", "a[0] += 1", "a[:2].fill(1)", "next(iter(a))[...] = 1", "np.asarray(a)[0] = 1", "a += 1"),
        *("np.copyto(a, 1)", "np.add(a[0], 1, out=a[0])", "a.sort()", "a.shape = (4, 600)", "a == 0", "bool(a)"),
        *("a[0] = np.ones(7)", "a[4] = 1", "a[0.5]", "a[0] = 'text'", "a.take([0])", "memoryview(a)"),
    ],
)
def test_what_an_array_cannot_honour_raises(use):
    array = CompactArray((4, 600), np.uint8)
    with pytest.raises((AttributeError, IndexError, TypeError, ValueError)):
        exec(use, {"a": array, "np": np})
    assert not array[:].any()


def test_an_arrays_other_uses():
    array = CompactArray([1000_000, 4, 84, 84], "uint8")
    assert (len(array), array.ndim, array.size, array.dtype) == (1e6, 4, 28224e6, np.uint8) and array.nbytes < 1e7
    array.fill(3)
    twin = copy.copy(array)
    array[[1, 2]] += 1
    assert np.take(array, [0, 1], axis=0).max(axis=(1, 2, 3)).tolist() == [3, 4] and twin[1].max() == 3
    assert type(CompactArray((1000, 4), np.float32)) is np.ndarray
    with pytest.raises(TypeError, match="holds numbers"):
        CompactArray((9, 600), object)


LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text("ab"), st.floats(width=32).map(np.float32)),
    st.builds(lambda game, time: GAMES[game](time, 0), st.sampled_from(sorted(GAMES)), st.integers(0, 9)),
)
ITEMS = st.recursive(
    LEAVES,
    lambda parts: (
        st.lists(parts, max_size=3)
        | st.tuples(parts, parts)
        | st.builds(Transition, parts, parts, parts, parts)
        | st.dictionaries(st.sampled_from(["obs", "next_obs", 1]), parts)
    ),
    max_leaves=5,
)
PLACES = st.integers(-4, 4)
CALLS = st.one_of(
    st.tuples(st.sampled_from(["append", "append", "appendleft"]), ITEMS),
    st.tuples(st.sampled_from(["extend", "extendleft"]), st.lists(ITEMS, max_size=3)),
    st.tuples(st.sampled_from(["insert", "__setitem__"]), PLACES, ITEMS),
    st.tuples(st.sampled_from(["rotate", "__getitem__", "__delitem__"]), PLACES),
    st.tuples(st.sampled_from(["pop", "popleft", "reverse", "clear", "__len__"])),
)


@FEW
@given(st.sampled_from([None, 0, 1, 4]), st.lists(CALLS, min_size=5, max_size=20))
def test_a_deque_behaves_as_pythons(maxlen, calls):
    real, compact = deque(maxlen=maxlen), CompactDeque(maxlen=maxlen)
    for name, *arguments in calls:
        try:
            expected = getattr(real, name)(*arguments)
        except IndexError:
            with pytest.raises(IndexError):
                getattr(compact, name)(*arguments)
        else:
            assert_same(getattr(compact, name)(*arguments), expected)
    for one in compact, pickle.loads(pickle.dumps(compact)), copy.deepcopy(compact):
        assert_same([list(one), list(reversed(one)), one.maxlen], [list(real), list(reversed(real)), maxlen])


def test_a_deque_of_transitions_is_sampled_alike_is_small_and_stops_growing():
    real, compact, sizes = deque(maxlen=300), CompactDeque(maxlen=300), []
    frames = [stack(time) for time in range(64)]
    for time in range(1500):
        for one in real, compact:
            one.append((frames[time % 64], time % 4, 0.5, frames[(time + 1) % 64], False))
        sizes += [compact.nbytes] if time % 7 == 0 else []
    for count in 8, 200:
        assert_same(random.Random(0).sample(compact, count), random.Random(0).sample(real, count))
    assert max(sizes[-60:]) < 1.1 * max(sizes[45:105])
    assert len(pickle.dumps(compact)) < 300 * frames[0].nbytes / 10


def test_items_of_ever_new_shapes():
    real = [(np.full(512 + length, length % 256, np.uint8),) for length in range(1100)]
    assert_same(list(CompactDeque(real)), real)


@pytest.mark.parametrize(
    "use",
    [
        *("d[0][0][0] = 1", "d[0][1].append(1)", "d[0][2]['a'] = 1", "d[0][2]['a'] += 1", "d.remove(d[0])", "1 in d"),
        *("d.append(object())", "d.append((np.array([None]),))", "d == d", "d[0:1] = []", "[d.append(1) for _ in d]"),
    ],
)
def test_what_a_deque_cannot_honour_raises(use):
    item = stack(0), [1], {"a": np.zeros(2)}
    compact = CompactDeque([item])
    with pytest.raises((RuntimeError, TypeError, ValueError)):
        exec(use, {"d": compact, "np": np})
    assert_same(compact[0], item)
    mine = compact.popleft()
    mine[0][0], mine[1][0], mine[2]["a"] = 1, 2, 3


@pytest.mark.frameworks
def test_named_tuples_of_tensors():
    import torch

    def state(time):
        return torch.from_numpy(GAMES["stack last"](time, 0)).permute(2, 0, 1)[None] / 255

    real = [Transition(state(t), torch.tensor([[t]]), state(t + 1), torch.ones(1).bfloat16()) for t in range(9)]
    compact = CompactDeque([*real, Transition(state(9), None, None, None)], maxlen=20)
    for got, expected in zip(zip(*compact[:9], strict=True), zip(*real, strict=True), strict=True):
        got, expected = torch.cat(got), torch.cat(expected)
        assert type(got) is torch.Tensor and torch.equal(got, expected) and got.stride() == expected.stride()
    torch.nn.Conv2d(4, 1, 3)(compact[0].state).sum().backward()
    with pytest.raises(TypeError, match="cannot be changed in place"):
        compact[0].state[0].zero_()
    with pytest.raises(TypeError, match="detach"):
        compact.append(torch.ones(1, requires_grad=True))


@pytest.mark.parametrize("one", [CompactArray((4, 600)), CompactDeque([1])], ids=["array", "deque"])
def test_a_pickle_from_a_later_release_is_refused(one):
    load, (version, *state) = one.__reduce__()
    with pytest.raises(CheckpointError, match="Upgrade caulk"):
        load(version + 1, *state)


@pytest.mark.parametrize("kind", ["array", "deque"])
def test_a_write_that_a_signal_interrupts_is_whole_or_not_made(kind):
    frames = np.array([stack(time) for time in range(6)])

    def make():
        one = CompactArray((3, 4, 24, 24), np.uint8) if kind == "array" else CompactDeque(frames[:3])
        for time in range(3):
            one[time] = frames[time]
        return one

    def check(one):
        assert (one[0] == frames[0]).all() or (one[0] == frames[3]).all()
        one[1] = frames[4]
        assert_same(np.array(list(one))[1:], frames[[4, 2]])

    for one in interrupted_everywhere(make, lambda one: one.__setitem__(0, frames[3]), every="line"):
        check(one)
    one = make()
    with_handler(lambda: one.__setitem__(0, frames[3]), lambda _: check(pickle.loads(pickle.dumps(one))), every="line")
